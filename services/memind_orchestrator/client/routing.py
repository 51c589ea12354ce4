"""Client methods for routing."""

from typing import Unpack

from memind_orchestrator.client.base import BaseClient, PageOptions, ReadOptions
from memind_schemas import commands, pages, reads
from memind_schemas.routing import RollBackRouting, RoutingSnapshot, SetRouting, StopExecution


class RoutingCalls(BaseClient):
    async def get_routing(self, **options: Unpack[ReadOptions]) -> RoutingSnapshot:
        return await self.read(reads.GET_ROUTING, pages.GetRouting(**options))

    async def routing_events(self, **options: Unpack[PageOptions]) -> pages.EventPage:
        return await self.read(reads.ROUTING_EVENTS, pages.ListRoutingEvents(**options))

    async def set_routing(self, request: SetRouting) -> RoutingSnapshot:
        return await self.send(commands.SET_ROUTING, request)

    async def roll_back_routing(self, *, expected_version: int, to_version: int) -> RoutingSnapshot:
        return await self.send(commands.ROLL_BACK_ROUTING, RollBackRouting(expected_version, to_version))

    async def stop_execution(self, *, cancel_running: bool = False) -> RoutingSnapshot:
        return await self.send(commands.STOP_EXECUTION, StopExecution(cancel_running))
