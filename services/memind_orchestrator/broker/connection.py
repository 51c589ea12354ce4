"""Opens a single NATS connection. This is the only module that uses private members of nats-py.

The library's own reconnection is turned off. It would buffer messages during an outage and send them after
their callers had given up, and it never reports a wrong password.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from urllib.parse import urlsplit

import nats.errors
from nats.aio.client import DEFAULT_PENDING_SIZE, NO_RESPONDERS_STATUS
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from memind_orchestrator.broker import internal, tls
from memind_orchestrator.settings import NatsTlsSettings, load_file
from memind_schemas.errors import Refusal
from memind_schemas.subjects import inbox_prefix

OUTAGES = (nats.errors.Error, OSError)
"""What a call on a connection raises when the broker is gone or silent. `TimeoutError` is an `OSError`."""

_FLUSH_SECONDS = 2


class Connection(Nats):
    """nats-py's client, with cheaper requests and a `close` that cannot hang.

    It uses `_server_info`, `_close`, `_pending`, `_pending_data_size` and `_transport._io_writer`. Check them
    when upgrading nats-py.
    """

    def __init__(self) -> None:
        super().__init__()
        self._inbox = ""
        self._request_numbers = count()
        self._reply_futures: dict[str, asyncio.Future[Msg | None]] = {}

    @property
    def greeting(self) -> Mapping[str, object]:
        """The server's INFO message, which is empty until it has arrived."""
        return self._server_info

    async def send_request(
        self, subject: str, body: bytes, seconds: float, headers: dict[str, str] | None = None
    ) -> bytes:
        """Like `request`, but with half the CPU cost, and it fails as soon as the connection breaks."""
        if not self._inbox:
            self._inbox = self.new_inbox()
            await self.subscribe(f"{self._inbox}.*", cb=self._on_reply)
        loop, reply_subject = asyncio.get_running_loop(), f"{self._inbox}.{next(self._request_numbers)}"
        self._reply_futures[reply_subject] = loop.create_future()
        timer = loop.call_later(seconds, self._resolve, reply_subject, None)
        try:
            await self.publish(subject, body, reply_subject, headers)
            reply = await self._reply_futures[reply_subject]
        finally:
            timer.cancel()
            del self._reply_futures[reply_subject]
        if reply is None:
            raise TimeoutError if self.is_connected else nats.errors.ConnectionClosedError
        if reply.headers and reply.headers.get("Status") == NO_RESPONDERS_STATUS:
            raise nats.errors.NoRespondersError
        return reply.data

    async def _on_reply(self, reply: Msg) -> None:
        self._resolve(reply.subject, reply)

    def _resolve(self, reply_subject: str, reply: Msg | None) -> None:
        if (future := self._reply_futures.get(reply_subject)) and not future.done():
            future.set_result(reply)

    async def close(self) -> None:
        """Flush if possible, then disconnect, even if the broker is frozen."""
        try:
            if self.is_connected:
                with suppress(*OUTAGES):
                    await self.flush(_FLUSH_SECONDS)
        finally:
            await super().close()

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        """Drop unsent data first. The library would wait forever to flush it to a dead or frozen broker."""
        for reply_subject in self._reply_futures:
            self._resolve(reply_subject, None)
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

    With `backpressure`, a publish waits while the send buffer is full. Without it, the caller must bound the
    buffer. If `user` does not have this token, it is tried as the user's next token.
    """
    connect_as = partial(_connect, url, user, token, closed, on_error, backpressure)
    try:
        return await connect_as(user)
    except Refusal as refusal:
        if refusal.code != "unauthorized" or user is None:
            raise
    return await connect_as(internal.next_user(user))


async def _connect(
    url: str,
    user: str | None,
    token: str | None,
    closed: asyncio.Event | None,
    on_error: Callable[[Exception], Awaitable[None]] | None,
    backpressure: bool,
    login: str | None,
) -> Connection:
    async def on_close() -> None:
        if closed and is_open:
            closed.set()

    servers = [server.strip() for server in url.split(",")]
    tls_settings = load_file(NatsTlsSettings, None)
    context = tls.context(tls_settings)
    connection, is_open = Connection(), False
    try:
        await connection.connect(
            servers,
            user=login,
            password=token,
            tls=context,
            tls_handshake_first=tls_settings.nats_handshake_first,
            inbox_prefix=inbox_prefix(user or "anonymous"),
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            ping_interval=5,
            # Without these two, a publish or a keep-alive ping waits forever for a frozen broker.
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
        advice = tls.advice(
            error,
            tls_settings,
            wants_tls=context is not None or "tls://" in url.lower(),
            greeting=connection.greeting,
        )
        raise Refusal("unavailable", f"{unavailable(error).message} ({addresses}){advice}") from None
    is_open = True
    return connection


def unavailable(error: Exception) -> Refusal:
    return Refusal("unavailable", f"NATS: {str(error).removeprefix('nats: ') or 'no answer in time'}")


@contextmanager
def outages_as_refusals() -> Iterator[None]:
    try:
        yield
    except OUTAGES as error:
        raise unavailable(error) from None


async def _ignore(error: Exception) -> None:
    pass
