"""Server-sent events: their framing, and the life of a response that carries them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from aiohttp import web

from memind_orchestrator.api.access import CALLER
from memind_orchestrator.runtime.process import background, unless_stopped
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.roles import Caller

MAX_STREAMS = 512
MAX_STREAMS_PER_TOKEN = 256
"""So that one subscriber that leaks connections does not shut out the rest."""

KEEPALIVE_SECONDS = 2.0
WRITE_TIMEOUT_SECONDS = 30.0

_UNREAD_BYTES = 16 * 1024
_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class SseConnection:
    def __init__(self) -> None:
        self.response = web.StreamResponse(headers=_HEADERS)

    async def send(self, event: str, data: object, cursor: str | None = None) -> None:
        """Waits for a slow reader, so nothing piles up here. Raises `TimeoutError` once it has stalled."""
        resume = b"id: %b\n" % cursor.encode() if cursor else b""
        async with asyncio.timeout(WRITE_TIMEOUT_SECONDS):
            await self.response.write(b"event: %b\n%bdata: %b\n\n" % (event.encode(), resume, encode(data)))


class SseConnections:
    """The streams that one api process has open."""

    def __init__(self) -> None:
        self._open: Counter[Caller] = Counter()
        self._closing = asyncio.Event()

    async def close(self, app: web.Application) -> None:
        self._closing.set()

    async def serve(
        self,
        request: web.Request,
        produce: Callable[[SseConnection], Coroutine[Any, Any, None]],
        beat: Callable[[SseConnection], Awaitable[None]],
    ) -> web.StreamResponse:
        """Until the reader leaves, the api stops, or either callback is refused.

        `beat` is called now and then, and must send something: only a write shows that the reader has left.
        """
        caller = request[CALLER]
        self._check_room(caller)
        connection = SseConnection()

        async def beating() -> None:
            while True:
                await asyncio.sleep(KEEPALIVE_SECONDS)
                await beat(connection)

        self._open[caller] += 1
        try:
            with suppress(ConnectionError, TimeoutError):
                await connection.response.prepare(request)
                try:
                    async with background(beating()):
                        await unless_stopped(self._closing, produce(connection))
                except Refusal as refusal:
                    await connection.send("failure", refusal.failure)
        finally:
            self._open[caller] -= 1
        if request.transport and request.transport.get_write_buffer_size() > _UNREAD_BYTES:
            request.transport.abort()  # an orderly end would wait for the stalled reader
        return connection.response

    def _check_room(self, caller: Caller) -> None:
        if self._open[caller] >= MAX_STREAMS_PER_TOKEN:
            raise Refusal("overloaded", f"this token has {MAX_STREAMS_PER_TOKEN} streams already; close one")
        if self._open.total() >= MAX_STREAMS:
            raise Refusal(
                "overloaded", f"this api serves {MAX_STREAMS} streams already; try another, or later"
            )
