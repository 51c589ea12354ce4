"""Keeps a copy of routing in Portal, so that a routing decision needs no network call."""

import asyncio
from typing import NamedTuple

from memind_domain.routing import RoutingConfig, config_of
from memind_orchestrator.client import Client, CursorExpired
from memind_orchestrator.portal.log import DedupedWarning
from memind_orchestrator.runtime.retry import RETRY_SECONDS
from memind_schemas import feeds
from memind_schemas.errors import Refusal
from memind_schemas.routing import RoutingSnapshot


class CachedRouting(NamedTuple):
    version: int
    config: RoutingConfig
    kill_switch: bool
    """Whether Portal's or the engine's kill switch is on."""


class RoutingCache:
    """`current` is None until routing is first read. During an outage it keeps its last value."""

    def __init__(self, client: Client, *, kill_switch: bool) -> None:
        self._client = client
        self._kill_switch = kill_switch
        self._warning = DedupedWarning("routing cannot be read")
        self.current = CachedRouting(0, RoutingConfig(), kill_switch=True) if kill_switch else None
        self.changed = asyncio.Event()

    async def run(self, poll_seconds: float | None) -> None:
        """Keep `current` up to date: by polling if `poll_seconds` is set, and otherwise by subscribing."""
        while True:
            try:
                if poll_seconds:
                    self._update(await self._client.get_routing())
                else:
                    await self._subscribe()
            except (Refusal, CursorExpired) as error:
                self._warning.log(error)
            await asyncio.sleep(poll_seconds or RETRY_SECONDS)

    async def _subscribe(self) -> None:
        async with self._client.subscribe(feeds.ROUTING, feeds.CURRENT, from_current=True) as updates:
            async for update in updates:
                if update.state:
                    self._update(update.state)

    def _update(self, routing: RoutingSnapshot) -> None:
        self._warning.clear()
        cached = CachedRouting(routing.version, config_of(routing), self._kill_switch or routing.kill_switch)
        if cached != self.current:
            self.current = cached
            self.changed.set()
