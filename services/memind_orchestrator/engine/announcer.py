"""Wakes the projectors after a commit: at once when idle, and in paced bursts under load."""

import asyncio
from collections.abc import Iterable

from memind_orchestrator.broker import internal
from memind_orchestrator.broker.link import Link
from memind_orchestrator.store.rows import Row

PACE_SECONDS = 0.02
"""A projector's round has a fixed cost, so a round for every commit would take CPU from the writer."""


class Announcer:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._kinds: set[str] = set()
        self._news = asyncio.Event()

    def note(self, rows: Iterable[Row]) -> None:
        self._kinds.update(row.stream.partition("/")[0] for row in rows)
        if self._kinds:
            self._news.set()

    async def run(self) -> None:
        while await self._news.wait():
            self._news.clear()
            while self._kinds:
                await self._link.send(internal.wake(self._kinds.pop()))
            await asyncio.sleep(PACE_SECONDS)
