"""The live log, reached through the database or, with only a token, through the api."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from memind_domain.replay import Row
from memind_orchestrator import settings
from memind_orchestrator.audit import story
from memind_orchestrator.audit.entries import row_of
from memind_orchestrator.store import auditing
from memind_orchestrator.store.database import Database
from memind_schemas.audit import Anchor, Replay, Selection
from memind_schemas.pages import LARGEST_PAGE

if TYPE_CHECKING:
    from memind_orchestrator.client import Client

BATCH = 4000


class Log(ABC):
    @abstractmethod
    async def head(self, time: datetime | None = None) -> Anchor: ...

    @abstractmethod
    async def replay(self, run_id: str, at: int | None, time: datetime | None) -> Replay: ...

    @abstractmethod
    async def page(self, selection: Selection, after: int | None) -> tuple[list[Row], bool]:
        """The next rows, and whether more may follow."""

    async def batches(self, selection: Selection) -> AsyncIterator[list[Row]]:
        """With no `through`, it reads until it meets the head. So it meets every blank's tombstone too."""
        fetching = asyncio.create_task(self.page(selection, selection.after))
        try:
            while True:
                rows, more = await fetching
                if more:
                    fetching = asyncio.create_task(self.page(selection, rows[-1].position))
                    await asyncio.sleep(0)  # the request goes out, and the server works while we do
                if rows:
                    yield rows
                if not more:
                    return
        finally:
            fetching.cancel()
            await asyncio.gather(fetching, return_exceptions=True)


class DirectLog(Log):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def head(self, time: datetime | None = None) -> Anchor:
        async with self._database.connection() as db:
            return await auditing.head(db, time)

    async def replay(self, run_id: str, at: int | None, time: datetime | None) -> Replay:
        return story.tell(run_id, await story.from_database(self._database, run_id), at, time)

    async def page(
        self, selection: Selection, after: int | None, limit: int = BATCH
    ) -> tuple[list[Row], bool]:
        through = selection.through
        if selection.run_id is None:
            async with self._database.connection() as db:
                rows = await auditing.span(db, after, through, limit)
            return rows, len(rows) == limit
        rows = [
            row
            for row in await story.from_database(self._database, selection.run_id)
            if row.position > (after or 0) and (through is None or row.position <= through)
        ]
        return rows[:limit], len(rows) > limit

    async def private_bodies(self, positions: Collection[int]) -> dict[int, bytes]:
        async with self._database.connection() as db:
            return await auditing.private_bodies(db, positions)


class RemoteLog(Log):
    def __init__(self, client: "Client") -> None:
        self._client = client

    async def head(self, time: datetime | None = None) -> Anchor:
        return await self._client.audit_head(time=time)

    async def replay(self, run_id: str, at: int | None, time: datetime | None) -> Replay:
        return await self._client.replay_run(run_id, at=at, time=time)

    async def page(self, selection: Selection, after: int | None) -> tuple[list[Row], bool]:
        page = await self._client.audit_events(
            after=after, through=selection.through, run_id=selection.run_id, limit=LARGEST_PAGE
        )
        return list(map(row_of, page.events)), page.next_cursor is not None


class _Credentials(settings.Settings):
    database_url: str | None = None


@asynccontextmanager
async def open_log(data_dir: Path | None) -> AsyncIterator[Log]:
    if settings.load(_Credentials, data_dir).database_url:
        async with Database(settings.load(settings.DatabaseSettings, data_dir), "audit") as database:
            yield DirectLog(database)
    else:
        from memind_orchestrator.client import Client

        async with Client.from_env("auditor", data_dir=data_dir) as client:
            yield RemoteLog(client)
