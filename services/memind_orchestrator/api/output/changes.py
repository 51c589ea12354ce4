"""Wakes the followers of a job when it changes. One query covers every job that this api's clients follow."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from memind_orchestrator.store import job_output
from memind_orchestrator.store.database import Database
from memind_schemas.errors import Refusal

POLL_SECONDS = 0.1


class JobChanges:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._followers: dict[asyncio.Event, str] = {}

    @contextmanager
    def watch(self, job_id: str) -> Iterator[asyncio.Event]:
        """Yield an event that is set when the job may have new events or output. Clear it before each read."""
        changed = asyncio.Event()
        self._followers[changed] = job_id
        try:
            yield changed
        finally:
            del self._followers[changed]

    async def poll_forever(self) -> None:
        previous: dict[str, object] = {}
        while True:
            await asyncio.sleep(POLL_SECONDS)
            current: dict[str, object] = {}
            if self._followers:
                # In an outage every follower is woken, and its own read reports the failure.
                with suppress(Refusal):
                    async with self._database.connection() as db:
                        current = await job_output.versions(db, set(self._followers.values()))
            for changed, job_id in self._followers.items():
                if job_id not in current or current[job_id] != previous.get(job_id):
                    changed.set()
            previous = current
