"""Trips guards and advances the rollout, from the canary's verdict.

This runs in the engine and not in a projector, so that rebuilding a read model never sends a command.
"""

import asyncio

from memind_domain.canary.verdict import findings
from memind_domain.handlers.canary import TripGuard
from memind_domain.handlers.engine_state import EngineState
from memind_orchestrator.engine.backlog import Backlog
from memind_orchestrator.engine.rollout import RolloutDriver
from memind_orchestrator.reports import canary
from memind_orchestrator.runtime.process import log
from memind_orchestrator.store.database import Database
from memind_schemas.canary import CanaryVerdict, Guard
from memind_schemas.codec import decode_reply
from memind_schemas.errors import Refusal

POLL_SECONDS = 0.5


class CanarySupervisor:
    """Polls the verdict, and sends the engine the commands that it calls for."""

    def __init__(
        self, database: Database, backlog: Backlog, engine: EngineState, guard_enabled: bool
    ) -> None:
        self._database = database
        self._backlog = backlog
        self._guard_enabled = guard_enabled
        self._rollout = RolloutDriver(database, backlog, engine)

    async def run(self) -> None:
        """Poll forever. A failure must not stop the engine, so it is only logged, once for each cause."""
        cause = None
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self._act_on(await canary.verdict(self._database))
                cause = None
            except Exception as error:
                if str(error) != cause:
                    cause = str(error)
                    log.warning("canary_unsupervised", cause=cause, exc_info=not isinstance(error, Refusal))

    async def _act_on(self, verdict: CanaryVerdict) -> None:
        """The verdict may be out of date, so each command carries its evidence, and its rule checks that."""
        if self._guard_enabled:
            await self._trip_guards(verdict)
        await self._rollout.advance()

    async def _trip_guards(self, verdict: CanaryVerdict) -> None:
        for finding in findings(verdict):
            decode_reply(await self._backlog.submit(TripGuard(finding), "engine"), Guard)
