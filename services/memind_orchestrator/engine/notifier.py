"""Wakes the projectors after a commit."""

import asyncio
from collections.abc import Sequence

from memind_domain.log.fold import STREAM_KINDS
from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_schemas.stored import RecordedEvent

PAUSE_SECONDS = 0.1
"""The least time between two wake-ups for one kind. A fold has a fixed cost, and competes with the writer for CPU."""


class ProjectorNotifier:
    """Publishes a wake-up for each kind of stream that has new events: at once, unless it has just had one.

    Each kind has its own pause, so a flood of runs does not delay a change of routing. A strong read does not wait
    for the pause to end, because it wakes its projector itself.
    """

    def __init__(self, broker: ReconnectingConnection) -> None:
        self._broker = broker
        self._has_events = {kind.name: asyncio.Event() for kind in STREAM_KINDS}

    def on_commit(self, events: Sequence[RecordedEvent]) -> None:
        for kind in {recorded.stream.partition("/")[0] for recorded in events}:
            self._has_events[kind].set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for kind, has_events in self._has_events.items():
                tasks.create_task(self._notify(kind, has_events))

    async def _notify(self, kind: str, has_events: asyncio.Event) -> None:
        while await has_events.wait():
            has_events.clear()
            await self._broker.send(internal.wake_subject(kind))
            await asyncio.sleep(PAUSE_SECONDS)
