"""Keeps this engine in the register of engines and, while it leads, keeps the gates in line with that register."""

import asyncio
import os
import secrets
import socket

from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.routing import FollowEngines
from memind_domain.routing import gate_settings
from memind_orchestrator.engine.backlog import Backlog
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.settings import EngineSettings
from memind_orchestrator.store import engines
from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection
from memind_schemas.codec import encode

POLL_SECONDS = 0.5


class EngineRegistration:
    def __init__(self, settings: EngineSettings, database: Database) -> None:
        self._database = database
        self._gates = settings.gates()
        engine_id = settings.engine_id or socket.gethostname()
        self._row = engines.Registration(
            f"{engine_id}/{os.getpid()}-{secrets.token_hex(2)}",
            engine_id,
            settings.kill_switch,
            encode(gate_settings.digests_of(self._gates)),
            sorted(gate_settings.user_digests_of(self._gates)),
        )
        self._is_registered = False

    async def heartbeat(self, db: Connection) -> None:
        if self._is_registered:
            await engines.heartbeat(db, self._row)
        else:
            await engines.register(db, self._row, self._gates)
            self._is_registered = True

    async def mark_stopped(self, db: Connection) -> None:
        await engines.mark_stopped(db, self._row)

    async def read(self) -> FollowEngines:
        """The command that brings the gates in line with the register as it is now."""
        async with self._database.connection() as db:
            await self.heartbeat(db)
            await engines.forget_replaced(db)
            return FollowEngines(tuple(engine for engine, _ in await engines.last_seen(db)))

    async def mark_recorded(self, command: FollowEngines) -> None:
        if started := [each.name for each in command.engines if each.start]:
            async with self._database.connection() as db:
                await engines.mark_recorded(db, started)

    async def follow_forever(self, state: EngineState, backlog: Backlog) -> None:
        """As the leader: send the writer each change in the register."""

        async def follow() -> None:
            command = await self.read()
            if command.engines != state.engines:
                await backlog.submit(command, "engine")
            if command.engines == state.engines:
                await self.mark_recorded(command)

        while True:
            await asyncio.sleep(POLL_SECONDS)
            await retry_forever("engine_register", follow)
