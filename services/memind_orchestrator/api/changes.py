"""Wakes the requests that wait for a change in the database. One query polls for all of them."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from memind_orchestrator.store import reading
from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection
from memind_schemas.errors import Refusal

ReadVersions = Callable[[Connection, Collection[str]], Awaitable[Mapping[str, object]]]
"""Returns, for each key, a value that changes whenever the thing that it names does."""

LOG_HEAD = "head"


async def read_log_head(db: Connection, keys: Collection[str]) -> dict[str, int]:
    """A `ReadVersions` with the one key `LOG_HEAD`, which changes whenever the log grows."""
    return {LOG_HEAD: await reading.head_position(db)}


class ChangePoller:
    def __init__(self, database: Database, read_versions: ReadVersions, poll_seconds: float) -> None:
        self._database = database
        self._read_versions = read_versions
        self._poll_seconds = poll_seconds
        self._watchers: dict[asyncio.Event, str] = {}

    @contextmanager
    def watch(self, key: str) -> Iterator[asyncio.Event]:
        """Yield an event that is set when `key` may have changed. Read only inside the block, and clear it first."""
        changed = asyncio.Event()
        self._watchers[changed] = key
        try:
            yield changed
        finally:
            del self._watchers[changed]

    async def poll_forever(self) -> None:
        previous: Mapping[str, object] = {}
        while True:
            await asyncio.sleep(self._poll_seconds)
            current: Mapping[str, object] = {}
            if self._watchers:
                # In an outage every watcher is woken, and its own read reports the failure.
                with suppress(Refusal):
                    async with self._database.connection() as db:
                        current = await self._read_versions(db, set(self._watchers.values()))
            for changed, key in self._watchers.items():
                if key not in current or current[key] != previous.get(key):
                    changed.set()
            previous = current
