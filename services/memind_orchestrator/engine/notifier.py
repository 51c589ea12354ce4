"""Wakes the projectors after a commit: at once when idle, and in paced bursts under load."""

import asyncio
import time
from collections.abc import Sequence

from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.store.rows import EventRow

PAUSE_SECONDS = 0.015
"""A projector's round has a fixed cost, so a round for every commit would take CPU from the writer."""

SATURATED_PAUSE_SECONDS = 0.15
"""Batches stay crowded only while the writer is short of time, and then it comes first."""

_CROWDED_COMMANDS = 20
_SATURATED_AFTER_SECONDS = 0.5


class ProjectorNotifier:
    def __init__(self, link: ReconnectingConnection) -> None:
        self._broker = link
        self._kinds: set[str] = set()
        self._news = asyncio.Event()
        self._usual_commands = 0.0
        self._last_at_ease = time.monotonic()

    def note(self, commands: int, rows: Sequence[EventRow]) -> None:
        """A batch of this many commands has been committed as these rows."""
        self._usual_commands += (commands - self._usual_commands) / 8
        if self._usual_commands < _CROWDED_COMMANDS:
            self._last_at_ease = time.monotonic()
        if rows:
            self._kinds.update({row.stream.partition("/")[0] for row in rows})
            self._news.set()

    async def run(self) -> None:
        while await self._news.wait():
            self._news.clear()
            while self._kinds:
                await self._broker.send(internal.wake_subject(self._kinds.pop()))
            saturated = time.monotonic() - self._last_at_ease > _SATURATED_AFTER_SECONDS
            await asyncio.sleep(SATURATED_PAUSE_SECONDS if saturated else PAUSE_SECONDS)
