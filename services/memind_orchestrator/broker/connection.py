"""One bounded attempt at a NATS connection.

The library's own reconnection is off. It would hold messages through an outage and send them after
their callers had given up, and it never reports a wrong password.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlsplit

import nats.errors
from nats.aio.client import DEFAULT_PENDING_SIZE
from nats.aio.client import Client as Nats

from memind_orchestrator.broker import tls
from memind_schemas.errors import Refusal
from memind_schemas.subjects import inbox_prefix

OUTAGES = (nats.errors.Error, OSError)
"""What a call on a connection raises when the broker is gone or silent. `TimeoutError` is an `OSError`."""

_FLUSH_SECONDS = 2


class _Connection(Nats):
    """The library flushes as it closes, even to a dead or frozen broker, and then never reports the end."""

    @property
    def asks_for_certificate(self) -> bool:
        return bool(self._server_info.get("tls_verify"))

    async def close(self) -> None:
        try:
            if self.is_connected:
                with suppress(*OUTAGES):
                    await self.flush(_FLUSH_SECONDS)
        finally:
            await super().close()

    async def _close(self, status: int, do_cbs: bool = True) -> None:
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
    patient: bool = True,
) -> Nats:
    """Connect to one of the comma-separated servers in `url`. `closed` is set when the connection ends.

    If `patient`, a sender waits once much is unsent. Otherwise, bounding that is up to the caller.
    """

    async def on_close() -> None:
        if closed:
            closed.set()

    servers = [server.strip() for server in url.split(",")]
    context = tls.context()
    connection = _Connection()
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
            pending_size=DEFAULT_PENDING_SIZE if patient else 0,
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


async def close(connection: Nats) -> None:
    """Send what is buffered and hang up, even if the broker is frozen."""
    await connection.close()


def unavailable(error: Exception) -> Refusal:
    return Refusal("unavailable", f"NATS: {str(error).removeprefix('nats: ') or 'no answer in time'}")


async def _ignore(error: Exception) -> None:
    pass
