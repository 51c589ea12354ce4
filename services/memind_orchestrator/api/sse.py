"""Server-sent events: the wire format, keepalives, access checks, and limits on open connections."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from aiohttp import web

from memind_orchestrator.api.access import CALLER, RECHECK_ACCESS
from memind_orchestrator.runtime.process import background, unless_stopped
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.roles import Caller

MAX_STREAMS = 512
MAX_STREAMS_PER_TOKEN = 256
"""Keeps a subscriber that leaks connections from using up `MAX_STREAMS`."""

KEEPALIVE_SECONDS = 2.0
WRITE_TIMEOUT_SECONDS = 30.0

_UNREAD_BYTES = 16 * 1024
_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}


def resume_cursor(request: web.Request, from_query: str | None) -> str | None:
    """A client reconnects with its original URL, so its `Last-Event-ID` header is newer than the query's cursor."""
    return request.headers.get("Last-Event-ID") or from_query


class SseConnection:
    """One client's response, to which events are written."""

    def __init__(self) -> None:
        self.response = web.StreamResponse(headers=_HEADERS)

    async def send(self, event: str, data: object, cursor: str | None = None) -> None:
        """Write one event, waiting for a slow client rather than buffering. Raises `TimeoutError` if it stalls."""
        id_line = b"id: %b\n" % cursor.encode() if cursor else b""
        async with asyncio.timeout(WRITE_TIMEOUT_SECONDS):
            await self.response.write(b"event: %b\n%bdata: %b\n\n" % (event.encode(), id_line, encode(data)))


class SseConnections:
    """The open SSE connections of one api process."""

    def __init__(self) -> None:
        self._open: Counter[Caller] = Counter()
        self._closing = asyncio.Event()

    async def close(self, app: web.Application) -> None:
        self._closing.set()

    async def serve(
        self,
        request: web.Request,
        produce: Callable[[SseConnection], Coroutine[Any, Any, None]],
        keepalive: Callable[[SseConnection], Awaitable[None]] | None = None,
    ) -> web.StreamResponse:
        """Run `produce` until the client disconnects, loses its access, the api stops, or a callback refuses.

        Only a write detects a disconnect. So unless `produce` writes regularly, give a `keepalive` that sends an event.
        """
        caller = request[CALLER]
        self._check_limits(caller)
        connection = SseConnection()

        async def keep_alive() -> None:
            while True:
                await asyncio.sleep(KEEPALIVE_SECONDS)
                await request[RECHECK_ACCESS]()
                if keepalive:
                    await keepalive(connection)

        self._open[caller] += 1
        try:
            with suppress(ConnectionError, TimeoutError):
                await connection.response.prepare(request)
                try:
                    async with background(keep_alive()):
                        await unless_stopped(self._closing, produce(connection))
                except Refusal as refusal:
                    await connection.send("failure", refusal.failure)
        finally:
            self._open[caller] -= 1
        if request.transport and request.transport.get_write_buffer_size() > _UNREAD_BYTES:
            request.transport.abort()  # a graceful close would wait for the stalled client
        return connection.response

    def _check_limits(self, caller: Caller) -> None:
        if self._open[caller] >= MAX_STREAMS_PER_TOKEN:
            raise Refusal("overloaded", f"this token has {MAX_STREAMS_PER_TOKEN} streams already; close one")
        if self._open.total() >= MAX_STREAMS:
            raise Refusal(
                "overloaded", f"this api serves {MAX_STREAMS} streams already; try another, or later"
            )
