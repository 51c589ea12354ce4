"""Client methods for rollouts."""

from collections.abc import Sequence
from typing import Unpack

from memind_orchestrator.client.base import BaseClient, PageOptions, ReadOptions
from memind_schemas import commands, pages, reads
from memind_schemas.rollout import (
    DEFAULT_MIN_STEP_MS,
    DEFAULT_STEPS,
    AbortRollout,
    GetRolloutStatus,
    ListRolloutEvents,
    PauseRollout,
    ResumeRollout,
    RolloutSnapshot,
    RolloutStatus,
    StartRollout,
)


class RolloutCalls(BaseClient):
    async def start_rollout(
        self,
        *,
        expected_version: int,
        steps: Sequence[int] = DEFAULT_STEPS,
        min_step_ms: int = DEFAULT_MIN_STEP_MS,
        reason: str | None = None,
    ) -> RolloutSnapshot:
        """`expected_version` is routing's."""
        request = StartRollout(expected_version, tuple(steps), min_step_ms, reason)
        return await self.send(commands.START_ROLLOUT, request)

    async def pause_rollout(self, *, reason: str | None = None) -> RolloutSnapshot:
        return await self.send(commands.PAUSE_ROLLOUT, PauseRollout(reason))

    async def resume_rollout(self, *, reason: str | None = None) -> RolloutSnapshot:
        return await self.send(commands.RESUME_ROLLOUT, ResumeRollout(reason))

    async def abort_rollout(self, *, reason: str | None = None) -> RolloutSnapshot:
        return await self.send(commands.ABORT_ROLLOUT, AbortRollout(reason))

    async def rollout_status(self, **options: Unpack[ReadOptions]) -> RolloutStatus:
        return await self.read(reads.ROLLOUT_STATUS, GetRolloutStatus(**options))

    async def rollout_events(self, **options: Unpack[PageOptions]) -> pages.EventPage:
        return await self.read(reads.ROLLOUT_EVENTS, ListRolloutEvents(**options))
