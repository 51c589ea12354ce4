"""Client methods for Portal's events, shadow metrics and readiness."""

from typing import Unpack

from memind_orchestrator.client.base import BaseClient, PageOptions, ReadOptions
from memind_schemas import commands, metrics, reads
from memind_schemas.portal import AcknowledgeEvidence, Acknowledgement, PortalEvent, Receipt
from memind_schemas.readiness import GetReadiness, Readiness


class WindowOptions(ReadOptions, total=False):
    window_seconds: int
    task_type: str | None


class ShadowCalls(BaseClient):
    async def record_portal_event(self, event: PortalEvent) -> Receipt:
        return await self.send(commands.RECORD_PORTAL_EVENT, event)

    async def acknowledge_evidence(self, *, through: int) -> Acknowledgement:
        return await self.send(commands.ACKNOWLEDGE_EVIDENCE, AcknowledgeEvidence(through))

    async def shadow_metrics(self, **options: Unpack[WindowOptions]) -> metrics.ShadowMetrics:
        return await self.read(reads.SHADOW_METRICS, metrics.GetShadowMetrics(**options))

    async def dry_run_metrics(self, **options: Unpack[WindowOptions]) -> metrics.DryRunMetrics:
        return await self.read(reads.DRY_RUN_METRICS, metrics.GetDryRunMetrics(**options))

    async def canary_metrics(self, **options: Unpack[WindowOptions]) -> metrics.CanaryMetrics:
        return await self.read(reads.CANARY_METRICS, metrics.GetCanaryMetrics(**options))

    async def canary_readiness(self, **options: Unpack[ReadOptions]) -> Readiness:
        return await self.read(reads.CANARY_READINESS, GetReadiness(**options))

    async def refused_events(self, **options: Unpack[PageOptions]) -> metrics.RefusedPage:
        return await self.read(reads.REFUSED_EVENTS, metrics.ListRefusedEvents(**options))
