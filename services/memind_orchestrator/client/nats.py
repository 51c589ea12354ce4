"""The NATS transport. It makes one attempt at each command; the caller retries."""

import asyncio

from nats.errors import NoRespondersError
from nats.js import JetStreamContext

from memind_orchestrator.broker.connection import OUTAGES, Connection, connect, unavailable
from memind_orchestrator.broker.pull_consumer import PullConsumer
from memind_orchestrator.runtime import tracing
from memind_schemas.errors import Refusal
from memind_schemas.roles import Role
from memind_schemas.subjects import COMMAND_PREFIX, jetstream_prefix


class NatsTransport:
    def __init__(self, url: str, role: Role, token: str) -> None:
        self._credentials = url, role, token
        self._jetstream_prefix = jetstream_prefix(role)
        self._connection: Connection | None = None
        self._connecting: asyncio.Task[Connection | Refusal] | None = None

    async def connection(self, seconds: float | None = None) -> Connection:
        """Return the open connection, or reconnect. Callers share one attempt, and wait at most `seconds` for it."""
        if self._connection and self._connection.is_connected:
            return self._connection
        # The attempt continues after a caller times out. Otherwise a silent first server would hide the others.
        if self._connecting is None or self._connecting.done():
            self._connecting = asyncio.create_task(self._connect())
        attempt = self._connecting
        await asyncio.wait([attempt], timeout=seconds)
        if not attempt.done() or attempt.cancelled():
            raise Refusal("unavailable", "NATS: no connection in time")
        if isinstance(outcome := attempt.result(), Refusal):
            raise Refusal(outcome.code, outcome.message)
        return outcome

    async def _connect(self) -> Connection | Refusal:
        try:
            self._connection = await connect(*self._credentials)
        except Refusal as refusal:
            return refusal
        return self._connection

    async def jetstream(self, seconds: float) -> JetStreamContext:
        return (await self.connection(seconds)).jetstream(prefix=self._jetstream_prefix, timeout=seconds)

    async def pull_consumer(self, stream: str, consumer: str) -> PullConsumer:
        return PullConsumer(await self.connection(), stream, consumer, self._jetstream_prefix)

    async def send(self, command: str, body: bytes, seconds: float) -> bytes:
        connection = await self.connection(seconds)
        try:
            return await connection.send_request(
                f"{COMMAND_PREFIX}.{command}", body, seconds, tracing.headers()
            )
        except (TimeoutError, NoRespondersError):
            raise Refusal("unavailable", "no engine answered over NATS; send it again") from None
        except OUTAGES as error:
            raise unavailable(error) from None

    async def close(self) -> None:
        if self._connecting and self._connecting.cancel():
            await asyncio.wait([self._connecting])
        if self._connection:
            await self._connection.close()
