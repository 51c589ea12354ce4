"""Keeps a copy of routing in Portal, so that deciding costs a run no call."""

import asyncio
from typing import NamedTuple

from memind_domain.routing.state import RoutingConfig, config_of
from memind_orchestrator.client import Client, CursorExpired
from memind_orchestrator.portal.log import DedupedWarning
from memind_orchestrator.runtime.process import RETRY_SECONDS
from memind_schemas import feeds
from memind_schemas.errors import Refusal
from memind_schemas.routing import RoutingSnapshot


class CachedRouting(NamedTuple):
    version: int
    config: RoutingConfig
    kill_switch: bool
    """Portal's own, or the engine's."""


class RoutingCache:
    """`rules` is None until routing is first read. Through an outage it stays as it last was."""

    def __init__(self, client: Client, *, kill_switch: bool) -> None:
        self._client = client
        self._kill_switch = kill_switch
        self._trouble = DedupedWarning("routing cannot be read")
        self.rules = CachedRouting(0, RoutingConfig(), kill_switch=True) if kill_switch else None
        self.changed = asyncio.Event()

    async def run(self, poll_seconds: float | None) -> None:
        """Follows the stream, unless told how often to poll."""
        while True:
            try:
                if poll_seconds:
                    self._adopt(await self._client.get_routing())
                else:
                    await self._follow()
            except (Refusal, CursorExpired) as error:
                self._trouble.note(error)
            await asyncio.sleep(poll_seconds or RETRY_SECONDS)

    async def _follow(self) -> None:
        async with self._client.subscribe(feeds.ROUTING, feeds.CURRENT, from_current=True) as updates:
            async for update in updates:
                if update.state:
                    self._adopt(update.state)

    def _adopt(self, routing: RoutingSnapshot) -> None:
        self._trouble.clear()
        rules = CachedRouting(routing.version, config_of(routing), self._kill_switch or routing.kill_switch)
        if rules != self.rules:
            self.rules = rules
            self.changed.set()
