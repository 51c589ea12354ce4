"""A service's standing connection to NATS, made again whenever it breaks."""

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
    """Run `keep` in the background. Subscriptions last through outages; messages do not."""

    def __init__(self, settings: ServerSettings, user: str) -> None:
        self.settings = settings
        self._credentials = settings.nats_url, user, settings.internal_token.get_secret_value()
        self._connection: Connection | None = None
        self._connected = asyncio.Event()
        self._handlers: dict[str, MessageCallback] = {}
        self._subscriptions: dict[str, Subscription] = {}

    async def run(self) -> None:
        while True:
            await self._live_one_connection()
            log.warning("broker_lost")

    async def _live_one_connection(self) -> None:
        closed = asyncio.Event()

        async def attempt() -> Connection:
            closed.clear()
            return await connect(
                *self._credentials, closed=closed, on_error=self._log_error, backpressure=False
            )

        connection = await retry_forever("broker_connection", attempt)
        try:
            self._connection = connection
            for subject in list(self._handlers):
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
        """The connection, once there is one."""
        while self._connection is None:
            await self._connected.wait()
        return self._connection

    @asynccontextmanager
    async def listening(self, subject: str, handler: MessageCallback) -> AsyncIterator[None]:
        self._handlers[subject] = handler
        try:
            await self._subscribe(subject)
            yield
        finally:
            del self._handlers[subject]
            if subscription := self._subscriptions.pop(subject, None):
                with suppress(*OUTAGES):
                    await subscription.unsubscribe()

    async def send(self, subject: str, body: bytes = b"") -> None:
        """At most once. Whoever waits for a message that an outage dropped asks again.

        It never waits for a slow broker: that would stall the writer, and fill the subscriptions' buffers.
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
        if self._connection and subject in self._handlers:
            with suppress(ConnectionClosedError):
                handler = self._handlers[subject]
                self._subscriptions[subject] = await self._connection.subscribe(subject, cb=handler)

    async def _log_error(self, error: Exception) -> None:
        """Dropped messages, refused subjects and a handler's bugs are reported nowhere else."""
        if self._connection:
            log.error(
                "broker_error", cause=str(error), exc_info=None if isinstance(error, OUTAGES) else error
            )
