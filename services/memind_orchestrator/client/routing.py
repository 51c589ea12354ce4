"""Client methods for routing, the gate settings and the runs in doubt."""

from collections.abc import AsyncIterator
from typing import Unpack

from memind_orchestrator.client.base import BaseClient, PageOptions, ReadOptions
from memind_schemas import commands, pages, reads
from memind_schemas.gates import GatesSnapshot, GetGates, SetGates
from memind_schemas.restore import (
    DoubtPage,
    FinishRestore,
    ListRunsInDoubt,
    ResolveDoubt,
    RestoreFinishedReply,
)
from memind_schemas.routing import (
    GatesConfigured,
    RollBackRouting,
    RoutingSnapshot,
    SetRouting,
    StopExecution,
)
from memind_schemas.runs import DoubtResolution, RunSnapshot


class RoutingCalls(BaseClient):
    async def get_routing(self, **options: Unpack[ReadOptions]) -> RoutingSnapshot:
        return await self.read(reads.GET_ROUTING, pages.GetRouting(**options))

    async def routing_events(self, **options: Unpack[PageOptions]) -> pages.EventPage:
        return await self.read(reads.ROUTING_EVENTS, pages.ListRoutingEvents(**options))

    async def set_routing(self, request: SetRouting) -> RoutingSnapshot:
        return await self.send(commands.SET_ROUTING, request)

    async def roll_back_routing(
        self, *, expected_version: int, to_version: int, reason: str | None = None
    ) -> RoutingSnapshot:
        return await self.send(
            commands.ROLL_BACK_ROUTING, RollBackRouting(expected_version, to_version, reason)
        )

    async def stop_execution(
        self, *, cancel_running: bool = False, reason: str | None = None
    ) -> RoutingSnapshot:
        return await self.send(commands.STOP_EXECUTION, StopExecution(cancel_running, reason))

    async def get_gates(self) -> GatesSnapshot:
        return await self.read(reads.GET_GATES, GetGates())

    async def set_gates(self, request: SetGates) -> GatesSnapshot:
        return await self.send(commands.SET_GATES, request)

    async def gate_history(self) -> AsyncIterator[pages.PublicEvent]:
        """Yield every change to the gate settings, oldest first. They are among routing's events."""
        after = None
        while True:
            page = await self.routing_events(after=after, limit=pages.MAX_PAGE_SIZE)
            for event in page.events:
                if event.type == GatesConfigured.TYPE:
                    yield event
            if (after := page.next_cursor) is None:
                return

    async def runs_in_doubt(self, **options: Unpack[PageOptions]) -> DoubtPage:
        return await self.read(reads.RUNS_IN_DOUBT, ListRunsInDoubt(**options))

    async def resolve_doubt(self, run_id: str, resolution: DoubtResolution, reason: str) -> RunSnapshot:
        return await self.send(commands.RESOLVE_DOUBT, ResolveDoubt(run_id, resolution, reason))

    async def finish_restore(
        self, reason: str, *, keep_in_doubt: bool = False, keep_approvals: bool = False
    ) -> RestoreFinishedReply:
        return await self.send(commands.FINISH_RESTORE, FinishRestore(reason, keep_in_doubt, keep_approvals))
