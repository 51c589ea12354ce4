"""Wakes the projectors after a commit: at once when idle, and in paced bursts under load."""

import asyncio
from collections.abc import Sequence

from memind_orchestrator.broker import internal
from memind_orchestrator.broker.link import Link
from memind_orchestrator.store.rows import Row

SHORTEST_PAUSE = 0.02
"""A projector's round has a fixed cost, so a round for every commit would take CPU from the writer."""

LONGEST_PAUSE = 0.15
PAUSE_PER_ROW = 0.001
"""Batches grow only when the writer is short of time, and then the rounds grow with them."""


class Announcer:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._kinds: set[str] = set()
        self._news = asyncio.Event()
        self._usual_batch = 0.0

    def note(self, rows: Sequence[Row]) -> None:
        self._usual_batch += (len(rows) - self._usual_batch) / 16
        if rows:
            self._kinds.update({row.stream.partition("/")[0] for row in rows})
            self._news.set()

    async def run(self) -> None:
        while await self._news.wait():
            self._news.clear()
            while self._kinds:
                await self._link.send(internal.wake(self._kinds.pop()))
            await asyncio.sleep(min(max(self._usual_batch * PAUSE_PER_ROW, SHORTEST_PAUSE), LONGEST_PAUSE))
