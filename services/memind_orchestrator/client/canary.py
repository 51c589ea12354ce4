"""Client methods for the canary's verdict and the guard."""

from typing import Unpack

from memind_orchestrator.client.base import BaseClient, ReadOptions
from memind_schemas import commands, reads
from memind_schemas.canary import CanaryVerdict, GetCanaryVerdict, Guard, ReopenGuard


class CanaryCalls(BaseClient):
    async def canary_verdict(
        self, executor: str | None = None, **options: Unpack[ReadOptions]
    ) -> CanaryVerdict:
        return await self.read(reads.CANARY_VERDICT, GetCanaryVerdict(executor, **options))

    async def reopen_guard(self, executor: str, *, expected_epoch: int, reason: str) -> Guard:
        """`expected_epoch` is the `guard.epoch` of the verdict that you looked at."""
        return await self.send(commands.REOPEN_GUARD, ReopenGuard(executor, expected_epoch, reason))
