"""The calls about Portal's events and what is concluded from them."""

from memind_orchestrator.client.session import Session
from memind_schemas import commands
from memind_schemas.portal import AcknowledgeEvidence, Acknowledgement, PortalEvent, Receipt


class ShadowCalls(Session):
    async def record_portal_event(self, event: PortalEvent) -> Receipt:
        return await self.send(commands.RECORD_PORTAL_EVENT, event)

    async def acknowledge_evidence(self, *, through: int) -> Acknowledgement:
        return await self.send(commands.ACKNOWLEDGE_EVIDENCE, AcknowledgeEvidence(through))
