"""A Goose server, for both of its protocols: its settings, requests to it, and its event streams."""

import json
import os
from collections.abc import AsyncIterator
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

import aiohttp
from pydantic import AfterValidator, Field, model_validator

from memind_orchestrator.worker.adapters.acp_session import ProtocolError
from memind_orchestrator.worker.job_log import JobLog
from memind_orchestrator.worker.settings import AdapterSettings, HttpUrl, SecretVariable

MAX_EVENT_BYTES = 32 * 1024 * 1024


class GoosedSettings(AdapterSettings):
    is_agent = True
    runs_remotely = True

    url: HttpUrl
    secret_key_env: SecretVariable
    protocol: Annotated[Literal["acp", "rest"], Field(description="goose serve, or legacy goosed")] = "acp"
    provider: str | None = None
    model: str | None = None
    certificate_sha256: (
        Annotated[
            str, Field(pattern=r"^([0-9A-Fa-f]{2}:?){32}$"), AfterValidator(lambda s: s.replace(":", ""))
        ]
        | None
    ) = None
    remote_copies: PurePosixPath | None = None
    remote_workspaces: dict[str, PurePosixPath] = Field(default_factory=dict)
    approve_tools: bool = False
    trust_workspace_config: bool = False

    @model_validator(mode="after")
    def _fits_the_protocol(self) -> Self:
        if self.protocol == "rest" and not (self.provider and self.model):
            raise ValueError('protocol = "rest" needs provider and model')
        if self.remote_workspaces and not self.in_place:
            raise ValueError(
                "remote_workspaces applies only with in_place = true. Goose now works on a copy: let its "
                "server see the folder copies.dir, and set remote_copies if it sees it at another path"
            )
        if self.certificate_sha256 and not self.url.startswith("https:"):
            raise ValueError("certificate_sha256 needs an https url")
        return self

    def secrets(self) -> list[str]:
        return [os.environ[self.secret_key_env]]


class GooseServer:
    def __init__(self, http: aiohttp.ClientSession, url: str, log: JobLog) -> None:
        self._http = http
        self._url = url.rstrip("/")
        self._log = log

    async def request(self, method: str, path: str, **options: Any) -> aiohttp.ClientResponse:
        # A redirect would carry the secret key elsewhere.
        response = await self._http.request(method, self._url + path, allow_redirects=False, **options)
        if response.status >= 300:
            async with response:
                self._log.note(f"{method} {path}: {response.status} {await response.content.read(65536)!r}")
            raise aiohttp.ClientResponseError(response.request_info, (), status=response.status)
        return response


async def events(response: aiohttp.ClientResponse) -> AsyncIterator[Any]:
    """The JSON of each server-sent event."""
    data: list[bytes] = []
    while line := await response.content.readline(max_line_length=MAX_EVENT_BYTES):
        if line.startswith(b"data:"):
            data.append(line[5:])
            if sum(map(len, data)) > MAX_EVENT_BYTES:
                raise ProtocolError("an event is too large")
        elif data and not line.strip():
            yield json.loads(b"".join(data))
            data = []
