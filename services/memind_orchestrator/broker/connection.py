"""One bounded attempt at a NATS connection.

The library's own reconnection is off. It would hold messages through an outage and send them after
their callers had given up, and it never reports a wrong password.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from urllib.parse import urlsplit

import nats.errors
from nats.aio.client import DEFAULT_PENDING_SIZE, NO_RESPONDERS_STATUS
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from memind_orchestrator.broker import tls
from memind_schemas.errors import Refusal
from memind_schemas.subjects import inbox_prefix

OUTAGES = (nats.errors.Error, OSError)
"""What a call on a connection raises when the broker is gone or silent. `TimeoutError` is an `OSError`."""

_FLUSH_SECONDS = 2


class Connection(Nats):
    def __init__(self) -> None:
        super().__init__()
        self._inbox = ""
        self._questions = count()
        self._awaited: dict[str, asyncio.Future[Msg | None]] = {}

    @property
    def asks_for_certificate(self) -> bool:
        return bool(self._server_info.get("tls_verify"))

    async def send_request(
        self, subject: str, body: bytes, seconds: float, headers: dict[str, str] | None = None
    ) -> bytes:
        """Like `request` for half of the CPU, and it gives up as soon as the connection breaks."""
        if not self._inbox:
            self._inbox = self.new_inbox()
            await self.subscribe(f"{self._inbox}.*", cb=self._on_reply)
        loop, address = asyncio.get_running_loop(), f"{self._inbox}.{next(self._questions)}"
        self._awaited[address] = loop.create_future()
        timer = loop.call_later(seconds, self._settle, address, None)
        try:
            await self.publish(subject, body, address, headers)
            reply = await self._awaited[address]
        finally:
            timer.cancel()
            del self._awaited[address]
        if reply is None:
            raise TimeoutError if self.is_connected else nats.errors.ConnectionClosedError
        if reply.headers and reply.headers.get("Status") == NO_RESPONDERS_STATUS:
            raise nats.errors.NoRespondersError
        return reply.data

    async def _on_reply(self, reply: Msg) -> None:
        self._settle(reply.subject, reply)

    def _settle(self, address: str, reply: Msg | None) -> None:
        if (awaited := self._awaited.get(address)) and not awaited.done():
            awaited.set_result(reply)

    async def close(self) -> None:
        """Send what is buffered and hang up, even if the broker is frozen."""
        try:
            if self.is_connected:
                with suppress(*OUTAGES):
                    await self.flush(_FLUSH_SECONDS)
        finally:
            await super().close()

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        """The library flushes as it closes, even to a dead or frozen broker, and then never reports the end."""
        for address in self._awaited:
            self._settle(address, None)
        self._pending, self._pending_data_size = [], 0
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()
        await super()._close(status, do_cbs)


async def connect(
    url: str,
    user: str | None,
    token: str | None,
    *,
    closed: asyncio.Event | None = None,
    on_error: Callable[[Exception], Awaitable[None]] | None = None,
    backpressure: bool = True,
) -> Connection:
    """Connect to one of the comma-separated servers in `url`. `closed` is set when the connection ends.

    If `backpressure`, a sender waits once much is unsent. Otherwise, bounding that is up to the caller.
    """

    async def on_close() -> None:
        if closed:
            closed.set()

    servers = [server.strip() for server in url.split(",")]
    context = tls.context()
    connection = Connection()
    try:
        await connection.connect(
            servers,
            user=user,
            password=token,
            tls=context,
            inbox_prefix=inbox_prefix(user or "anonymous"),
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            ping_interval=5,
            # By default a sender, or the ping that would notice, waits on a frozen broker for ever.
            flush_timeout=_FLUSH_SECONDS,
            flusher_queue_size=0,
            pending_size=DEFAULT_PENDING_SIZE if backpressure else 0,
            error_cb=on_error or _ignore,
            closed_cb=on_close,
        )
    except asyncio.CancelledError:
        await connection.close()
        raise
    except OUTAGES as error:
        await connection.close()
        if "authorization violation" in str(error).lower():
            raise Refusal("unauthorized", f"NATS refused the token of the user {user}") from None
        addresses = ", ".join(urlsplit(server).netloc.rpartition("@")[2] for server in servers)
        advice = tls.advice(error, asks_for_certificate=connection.asks_for_certificate)
        raise Refusal("unavailable", f"{unavailable(error).message} ({addresses}){advice}") from None
    return connection


def unavailable(error: Exception) -> Refusal:
    return Refusal("unavailable", f"NATS: {str(error).removeprefix('nats: ') or 'no answer in time'}")


async def _ignore(error: Exception) -> None:
    pass
