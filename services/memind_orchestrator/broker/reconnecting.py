"""A service's long-lived connection to NATS."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import ConnectionClosedError

from memind_orchestrator.broker.connection import OUTAGES, Connection, connect, unavailable
from memind_orchestrator.runtime.process import log
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.settings import ServerSettings
from memind_schemas.errors import Refusal

MAX_UNSENT_BYTES = 32 * 2**20

MessageCallback = Callable[[Msg], Awaitable[None]]


class ReconnectingConnection:
    """A NATS connection that reconnects and subscribes again whenever it breaks.

    Start `run` as a background task. Messages sent during an outage are dropped, not buffered.
    """

    def __init__(self, settings: ServerSettings, user: str) -> None:
        self.settings = settings
        self._credentials = settings.nats_url, user, settings.internal_token.get_secret_value()
        self._connection: Connection | None = None
        self._connected = asyncio.Event()
        self._callbacks: dict[str, MessageCallback] = {}
        self._subscriptions: dict[str, Subscription] = {}

    async def run(self) -> None:
        while True:
            await self._run_one_connection()
            log.warning("broker_lost")

    async def _run_one_connection(self) -> None:
        closed = asyncio.Event()

        async def attempt() -> Connection:
            closed.clear()
            return await connect(
                *self._credentials, closed=closed, on_error=self._log_error, backpressure=False
            )

        connection = await retry_forever("broker_connection", attempt)
        try:
            self._connection = connection
            for subject in list(self._callbacks):
                await self._subscribe(subject)
            self._connected.set()
            await closed.wait()
        finally:
            self._connection = None
            self._connected.clear()
            self._subscriptions.clear()
            await connection.close()

    @property
    def is_up(self) -> bool:
        return self._connection is not None

    async def connected(self) -> Connection:
        """Wait until there is a connection, and return it."""
        while self._connection is None:
            await self._connected.wait()
        return self._connection

    @asynccontextmanager
    async def listening(self, subject: str, callback: MessageCallback) -> AsyncIterator[None]:
        """Subscribe to `subject` for the duration of the block."""
        self._callbacks[subject] = callback
        try:
            await self._subscribe(subject)
            yield
        finally:
            del self._callbacks[subject]
            if subscription := self._subscriptions.pop(subject, None):
                with suppress(*OUTAGES):
                    await subscription.unsubscribe()

    async def send(self, subject: str, body: bytes = b"") -> None:
        """Publish at most once. The message is dropped if the broker is down or too much is unsent.

        Waiting for a slow broker would stall the writer and fill the subscriptions' buffers. A client whose
        reply is dropped sends its request again.
        """
        if self._connection and self._connection.pending_data_size < MAX_UNSENT_BYTES:
            try:  # noqa: SIM105 - `suppress` costs as much as the publish
                await self._connection.publish(subject, body)
            except OUTAGES:
                pass

    async def send_request(
        self, subject: str, body: bytes, seconds: float, headers: dict[str, str] | None = None
    ) -> bytes:
        if self._connection is None:
            raise Refusal("unavailable", "NATS: not connected")
        try:
            return await self._connection.send_request(subject, body, seconds, headers)
        except OUTAGES as error:
            raise unavailable(error) from None

    async def _subscribe(self, subject: str) -> None:
        if self._connection and subject in self._callbacks:
            with suppress(ConnectionClosedError):
                callback = self._callbacks[subject]
                self._subscriptions[subject] = await self._connection.subscribe(subject, cb=callback)

    async def _log_error(self, error: Exception) -> None:
        """nats-py reports dropped messages, permission errors and exceptions in callbacks only here."""
        if self._connection:
            log.error(
                "broker_error", cause=str(error), exc_info=None if isinstance(error, OUTAGES) else error
            )
