"""One attempt at a command over NATS."""

import asyncio

from nats.aio.client import Client as Nats
from nats.js import JetStreamContext

from memind_orchestrator.broker.connection import OUTAGES, close, connect, unavailable
from memind_schemas.roles import Role
from memind_schemas.subjects import COMMAND_PREFIX, jetstream_prefix


class NatsTransport:
    def __init__(self, url: str, role: Role, token: str) -> None:
        self._credentials = url, role, token
        self._jetstream_prefix = jetstream_prefix(role)
        self._connection: Nats | None = None
        self._connecting = asyncio.Lock()

    async def connection(self) -> Nats:
        """The open connection, or a new one if it broke."""
        if self._connection and self._connection.is_connected:
            return self._connection
        async with self._connecting:
            if not (self._connection and self._connection.is_connected):
                self._connection = await connect(*self._credentials)
            return self._connection

    async def jetstream(self, seconds: float) -> JetStreamContext:
        return (await self.connection()).jetstream(prefix=self._jetstream_prefix, timeout=seconds)

    async def send(self, command: str, body: bytes, seconds: float) -> bytes:
        connection = await self.connection()
        try:
            return (await connection.request(f"{COMMAND_PREFIX}.{command}", body, seconds)).data
        except OUTAGES as error:
            raise unavailable(error) from None

    async def close(self) -> None:
        if self._connection:
            await close(self._connection)
