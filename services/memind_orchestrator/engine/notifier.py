"""Wakes the projectors after a commit: at once when the engine is idle, and at a limited rate under load."""

import asyncio
import time
from collections.abc import Sequence

from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_schemas.stored import RecordedEvent

PAUSE_SECONDS = 0.015
"""The minimum time between wake-ups. Each fold has a fixed cost, and competes with the writer for CPU."""

SATURATED_PAUSE_SECONDS = 0.15
"""The pause while batches stay large, which means that the writer is short of CPU and needs priority."""

_LARGE_BATCH_COMMANDS = 20
_SATURATED_AFTER_SECONDS = 0.5


class ProjectorNotifier:
    """Collects the kinds of stream that have new events, and publishes a wake-up for each kind."""

    def __init__(self, broker: ReconnectingConnection) -> None:
        self._broker = broker
        self._kinds: set[str] = set()
        self._committed = asyncio.Event()
        self._average_batch_size = 0.0
        self._last_commit_at = self._last_unsaturated_at = time.monotonic()

    def on_commit(self, commands: int, events: Sequence[RecordedEvent]) -> None:
        """Record that a batch of this many commands has committed these events."""
        clock = time.monotonic()
        if clock - self._last_commit_at > SATURATED_PAUSE_SECONDS and commands < _LARGE_BATCH_COMMANDS:
            self._average_batch_size = 0  # the writer has been idle, so an earlier load says nothing
        self._last_commit_at = clock
        self._average_batch_size += (commands - self._average_batch_size) / 8
        if self._average_batch_size < _LARGE_BATCH_COMMANDS:
            self._last_unsaturated_at = clock
        if events:
            self._kinds.update({recorded.stream.partition("/")[0] for recorded in events})
            self._committed.set()

    async def run(self) -> None:
        while await self._committed.wait():
            self._committed.clear()
            while self._kinds:
                await self._broker.send(internal.wake_subject(self._kinds.pop()))
            saturated = time.monotonic() - self._last_unsaturated_at > _SATURATED_AFTER_SECONDS
            await asyncio.sleep(SATURATED_PAUSE_SECONDS if saturated else PAUSE_SECONDS)
