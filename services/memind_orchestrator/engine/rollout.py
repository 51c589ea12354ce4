"""Moves a running rollout on, by sending the engine the evidence of its step."""

import time

from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.rollout import AdvanceRollout
from memind_domain.rollout import state
from memind_orchestrator.engine.backlog import Backlog
from memind_orchestrator.reports import canary
from memind_orchestrator.store.database import Database
from memind_schemas.codec import decode_reply
from memind_schemas.rollout import RolloutSnapshot

MAX_EVIDENCE_AGE_SECONDS = 30
"""A rollout does not widen on older evidence than this, which may lack the agent's latest failures."""


class RolloutDriver:
    def __init__(self, database: Database, backlog: Backlog, engine: EngineState) -> None:
        self._database = database
        self._backlog = backlog
        self._engine = engine
        self._needed_position = 0
        """The log's head at most `MAX_EVIDENCE_AGE_SECONDS` ago. Evidence must reach it."""
        self._refresh_at = float("-inf")

    async def advance(self) -> None:
        stream = self._engine.open.get(state.STREAM)
        if not stream or stream.state.state != "running":
            return
        evidence = await canary.step_evidence(self._database)
        if (clock := time.monotonic()) >= self._refresh_at:
            self._needed_position = self._engine.position
            self._refresh_at = clock + MAX_EVIDENCE_AGE_SECONDS
        if evidence.position >= self._needed_position:
            decode_reply(await self._backlog.submit(AdvanceRollout(evidence), "engine"), RolloutSnapshot)
