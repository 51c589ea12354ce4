"""Wakes the projectors after a commit: at once when the engine is idle, and less often the busier it is."""

import asyncio
import time
from collections.abc import Sequence

from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_schemas.stored import RecordedEvent

SHORTEST_PAUSE_SECONDS = 0.015
LONGEST_PAUSE_SECONDS = 0.15

_SMALL_BATCH_COMMANDS = 8
_LARGE_BATCH_COMMANDS = 16
_BATCHES_AVERAGED = 16


class ProjectorNotifier:
    """Collects the kinds of stream that have new events, and publishes a wake-up for each kind.

    Each fold has a fixed cost, and competes with the writer for CPU. Batches grow when the writer is short of CPU,
    so the pause between wake-ups grows with them.
    """

    def __init__(self, broker: ReconnectingConnection) -> None:
        self._broker = broker
        self._kinds: set[str] = set()
        self._committed = asyncio.Event()
        self._average_batch_size = 0.0
        self._last_commit_at = time.monotonic()

    def on_commit(self, commands: int, events: Sequence[RecordedEvent]) -> None:
        """Record that a batch of this many commands has committed these events."""
        clock = time.monotonic()
        if clock - self._last_commit_at > LONGEST_PAUSE_SECONDS and commands < _LARGE_BATCH_COMMANDS:
            self._average_batch_size = 0  # the writer has been idle, so the earlier average is out of date
        self._last_commit_at = clock
        counted = min(commands, 2 * _LARGE_BATCH_COMMANDS)  # so that one burst barely moves the average
        self._average_batch_size += (counted - self._average_batch_size) / _BATCHES_AVERAGED
        if events:
            self._kinds.update({recorded.stream.partition("/")[0] for recorded in events})
            self._committed.set()

    @property
    def pause_seconds(self) -> float:
        load = (self._average_batch_size - _SMALL_BATCH_COMMANDS) / (
            _LARGE_BATCH_COMMANDS - _SMALL_BATCH_COMMANDS
        )
        return max(SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS * min(load, 1))

    async def run(self) -> None:
        while await self._committed.wait():
            self._committed.clear()
            while self._kinds:
                await self._broker.send(internal.wake_subject(self._kinds.pop()))
            await asyncio.sleep(self.pause_seconds)
