"""Trips guards and advances the rollout, from the canary's verdict. Closes handoff while that verdict is too old.

This runs in the engine and not in a projector, so that rebuilding a read model never sends a command.
"""

import asyncio
import time

from memind_domain import routing
from memind_domain.canary import guard
from memind_domain.canary.lag import RecentHeads
from memind_domain.canary.verdict import findings
from memind_domain.handlers.canary import RecordGuardLag, TripGuard
from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.rollout import AdvanceRollout
from memind_domain.rollout import state as rollout
from memind_orchestrator.engine.backlog import Backlog
from memind_orchestrator.reports import canary
from memind_orchestrator.runtime.process import log
from memind_orchestrator.settings import EngineSettings
from memind_orchestrator.store.database import Database
from memind_schemas.base import Record, Request
from memind_schemas.codec import decode_reply
from memind_schemas.errors import Refusal

POLL_SECONDS = 0.5


class CanarySupervisor:
    """Polls the verdict, and sends the engine the commands that it calls for."""

    def __init__(
        self, database: Database, backlog: Backlog, engine: EngineState, settings: EngineSettings
    ) -> None:
        self._database = database
        self._backlog = backlog
        self._engine = engine
        self._guard_enabled = settings.guard_enabled
        self._heads = RecentHeads(settings.guard_max_lag_seconds)
        self._judged_through = 0
        """The position of the last verdict that the guard has acted on."""

    async def run(self) -> None:
        """Poll forever. A failure must not stop the engine, so it is only logged, once for each cause."""
        cause = None
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self._poll()
                cause = None
            except Exception as error:
                if str(error) != cause:
                    cause = str(error)
                    log.warning("canary_unsupervised", cause=cause, exc_info=not isinstance(error, Refusal))

    async def _poll(self) -> None:
        """The verdict may be out of date, so each command carries its evidence, and its rule checks that."""
        self._heads.add(time.monotonic(), self._engine.position)
        try:
            if self._guard_enabled:
                await self._trip_guards()
        finally:  # a verdict that cannot be read is as bad as an old one
            await self._record_lag()
        await self._advance_rollout()

    async def _trip_guards(self) -> None:
        verdict = await canary.verdict(self._database)
        for finding in findings(verdict):
            await self._submit(TripGuard(finding))
        self._judged_through = verdict.position

    async def _record_lag(self) -> None:
        was_behind = guard.state_of(self._engine.open.get(guard.STREAM)).is_behind
        config = routing.state_of(self._engine.open.get(routing.STREAM)).config
        if not self._guard_enabled:
            is_behind = False
        elif was_behind:
            is_behind = not self._heads.is_current(self._judged_through)
        else:
            is_behind = routing.allows_handoff(config) and self._heads.is_behind(self._judged_through)
        if is_behind != was_behind:
            await self._submit(RecordGuardLag(is_behind))

    async def _advance_rollout(self) -> None:
        stream = self._engine.open.get(rollout.STREAM)
        if stream and stream.state.state == "running":
            evidence = await canary.step_evidence(self._database)
            if self._heads.is_current(evidence.position):  # older evidence may lack the latest failures
                await self._submit(AdvanceRollout(evidence))

    async def _submit(self, request: Request) -> None:
        decode_reply(await self._backlog.submit(request, "engine"), Record)
