"""The HTTP transport. It makes one attempt at each request; the caller retries."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from yarl import URL

from memind_orchestrator.runtime import tracing
from memind_schemas.base import Record, Request
from memind_schemas.codec import decode, decode_reply
from memind_schemas.errors import Refusal

_PARAMETER = re.compile(r"\{(\w+)\}")
_SILENCE_SECONDS = 10
"""The api sends an event every two seconds, so a stream that is silent for this long is broken."""

_LINE_SECONDS = 60


class HttpTransport:
    def __init__(self, url: str, token: str) -> None:
        self._base = str(URL(url)).rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._session: aiohttp.ClientSession | None = None

    async def send(self, route: str, body: bytes, seconds: float) -> bytes:
        method, path = route.split()
        if "{" in path:
            path = fill_path(path, decode(body, dict[str, Any]))
        return await self.call(method, path, body, seconds)

    async def get(self, path: str, query: Request, seconds: float) -> bytes:
        fields = msgspec.to_builtins(query)
        path = fill_path(path, fields)
        parameters = urlencode({name: value for name, value in fields.items() if value is not None})
        return await self.call("GET", f"{path}?{parameters}", None, seconds)

    async def call(
        self,
        method: str,
        target: str,
        body: bytes | None,
        seconds: float,
        headers: dict[str, str] | None = None,
    ) -> bytes:
        timeout = aiohttp.ClientTimeout(total=seconds)
        async with self._request(method, target, body, timeout, headers) as response:
            return await self._read(response)

    async def events(self, target: str) -> AsyncGenerator[tuple[bytes, bytes], None]:
        """Yield the name and data of each server-sent event, in the form that the api writes them."""
        timeout = aiohttp.ClientTimeout(connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
        async with self._request("GET", target, None, timeout, None) as response:
            if response.status >= 300:
                decode_reply(await self._read(response), Record)  # raises the failure
            unfinished = b""
            async for received in response.content.iter_any():
                *events, unfinished = (unfinished + received).split(b"\n\n")
                for event in events:
                    fields = dict(line.partition(b": ")[::2] for line in event.split(b"\n"))
                    if b"data" in fields:
                        yield fields.get(b"event", b""), fields[b"data"]

    async def lines(self, target: str, body: bytes) -> AsyncGenerator[bytes, None]:
        """POST a request, and yield each whole line of the response, however long it is."""
        timeout = aiohttp.ClientTimeout(connect=_SILENCE_SECONDS, sock_read=_LINE_SECONDS)
        async with self._request("POST", target, body, timeout, None) as response:
            if response.status >= 300:
                decode_reply(await self._read(response), Record)  # raises the failure
            unfinished: list[bytes] = []
            async for received in response.content.iter_any():
                *ends, rest = received.split(b"\n")
                for end in ends:
                    yield b"".join([*unfinished, end])
                    unfinished.clear()
                unfinished.append(rest)

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        target: str,
        body: bytes | None,
        timeout: aiohttp.ClientTimeout,
        headers: dict[str, str] | None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                headers=self._headers, connector=aiohttp.TCPConnector(limit=0)
            )
        url = URL(self._base + target, encoded=True)  # not normalised, because an id may be `..`
        headers = {**(tracing.headers() or {}), **(headers or {})}
        try:
            async with self._session.request(
                method, url, data=body, headers=headers, timeout=timeout, allow_redirects=False
            ) as response:
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Refusal("unavailable", f"{url.origin()}: {str(error) or 'no answer in time'}") from None

    @staticmethod
    async def _read(response: aiohttp.ClientResponse) -> bytes:
        reply = await response.read()
        if response.status >= 300 and not reply.startswith(b'{"error":'):
            raise Refusal(
                "unavailable", f"{response.url.origin()} answered {response.status}, and not as the api does"
            )
        return reply

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None


def fill_path(path: str, fields: dict[str, Any]) -> str:
    """Fill in the path's parameters from `fields`, and remove them from `fields`."""

    def segment(parameter: re.Match[str]) -> str:
        if (value := fields.pop(parameter[1], "")) == "":
            raise Refusal("invalid_request", f"{parameter[1]}: must not be missing or empty")
        return quote(str(value), safe="")

    return _PARAMETER.sub(segment, path)
