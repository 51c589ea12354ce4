"""What Goose's two protocols share: the settings, the event stream, and the outcome of a turn."""

import json
import os
from collections.abc import AsyncIterator
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

import aiohttp
from pydantic import AfterValidator, Field, model_validator

from memind_orchestrator.worker.assignment import MODEL_FAILED, MODEL_UNAUTHORIZED, SUCCEEDED, Result
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.settings import AdapterSettings, HttpUrl, SecretVariable

MAX_EVENT_BYTES = 32 * 1024 * 1024
# Goose reports a model failure as ordinary assistant text, and then ends the turn as usual.
FAILURE_STARTS = ("Ran into this error", "Network error:")
FAILURE_ENDS = ("transient or recoverable error.", "Please resend your message to try again.")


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


class ProtocolError(Exception):
    """Goose answered, but not as its protocol says, or with a refusal."""


class GooseSession:
    """One instruction given to one Goose session."""

    def __init__(self, http: aiohttp.ClientSession, settings: GoosedSettings, context: JobContext) -> None:
        self.http = http
        self.settings = settings
        self.context = context
        self.running = False
        """True from just before the instruction is sent until Goose is known to have ended the turn."""
        self._last_said = ""
        self._acted = False
        self._denied = False

    async def request(self, method: str, path: str, **options: Any) -> aiohttp.ClientResponse:
        # A redirect would carry the secret key elsewhere.
        url = self.settings.url.rstrip("/") + path
        response = await self.http.request(method, url, allow_redirects=False, **options)
        if response.status >= 300:
            async with response:
                self.context.log.note(
                    f"{method} {path}: {response.status} {await response.content.read(65536)!r}"
                )
            raise aiohttp.ClientResponseError(response.request_info, (), status=response.status)
        return response

    def on_text(self, text: str) -> None:
        self.context.log.write(text.encode(errors="replace"))
        self._last_said = text.strip() or self._last_said

    def on_tool(self, tool: str) -> None:
        self._acted, self._last_said = True, ""
        self.context.log.note(f"using {tool}")
        self.context.progress(f"using {tool}")

    def approves(self) -> bool:
        if not self.settings.approve_tools:
            self._denied = True
            self.context.log.note(
                "Goose asked to use a tool; set approve_tools, or run it with GOOSE_MODE=auto"
            )
        return self.settings.approve_tools

    def result(self) -> Result:
        self.context.summary = said = self._last_said
        if said.startswith(FAILURE_STARTS) or said.endswith(FAILURE_ENDS):
            return MODEL_UNAUTHORIZED if "Authentication" in said else MODEL_FAILED
        if self._denied:
            return Result("failed", "tool_denied")
        return SUCCEEDED if said or self._acted else MODEL_FAILED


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
