"""The calls about the log, and about the people who may act on it."""

from datetime import datetime
from typing import Unpack

from memind_orchestrator.client.session import Paging, Session
from memind_schemas import reads
from memind_schemas.audit import Anchor, AuditPage, GetHead, ListAuditEvents, Replay, ReplayRun


class AuditCalls(Session):
    async def audit_head(self, *, time: datetime | None = None) -> Anchor:
        return await self.read(reads.AUDIT_HEAD, GetHead(time))

    async def audit_events(
        self, *, through: int | None = None, run_id: str | None = None, **options: Unpack[Paging]
    ) -> AuditPage:
        return await self.read(reads.AUDIT_EVENTS, ListAuditEvents(through, run_id, **options))

    async def replay_run(self, run_id: str, *, at: int | None = None, time: datetime | None = None) -> Replay:
        return await self.read(reads.REPLAY_RUN, ReplayRun(run_id, at, time))
