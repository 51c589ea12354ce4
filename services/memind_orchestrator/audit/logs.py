"""Reads the live log, from the database or through the api."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from memind_orchestrator import settings
from memind_orchestrator.audit import run_history
from memind_orchestrator.audit.entries import row_of
from memind_orchestrator.store import auditing
from memind_orchestrator.store.database import Database
from memind_schemas import reads
from memind_schemas.audit import Anchor, ListAuditRows, LogSelection, RawRow, Replay
from memind_schemas.pages import MAX_PAGE_SIZE

if TYPE_CHECKING:
    from memind_orchestrator.client import Client

BATCH_SIZE = 4000


class LogReader(ABC):
    """Read access to the live log, for the audit commands."""

    @abstractmethod
    async def head(self, time: datetime | None = None) -> Anchor: ...

    @abstractmethod
    async def replay(self, run_id: str, at: int | None, time: datetime | None) -> Replay: ...

    @abstractmethod
    async def page(self, selection: LogSelection, after: int | None) -> tuple[list[RawRow], bool]:
        """The next rows, and whether more may follow."""

    async def batches(self, selection: LogSelection) -> AsyncIterator[list[RawRow]]:
        """Yield the selected rows, prefetching the next batch.

        Without `through` it reads up to the moving head, so it also sees the tombstone of every blank event.
        """
        fetching = asyncio.create_task(self.page(selection, selection.after))
        try:
            while True:
                rows, more = await fetching
                if more:
                    fetching = asyncio.create_task(self.page(selection, rows[-1].position))
                    # Send the request now, so that the server works while the caller does.
                    await asyncio.sleep(0)
                if rows:
                    yield rows
                if not more:
                    return
        finally:
            fetching.cancel()
            await asyncio.gather(fetching, return_exceptions=True)


class DatabaseLogReader(LogReader):
    """Reads the log from PostgreSQL."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def head(self, time: datetime | None = None) -> Anchor:
        async with self._database.connection() as db:
            return await auditing.head(db, time)

    async def replay(self, run_id: str, at: int | None, time: datetime | None) -> Replay:
        return run_history.replay_run(
            run_id, await run_history.from_database(self._database, run_id), at, time
        )

    async def page(
        self, selection: LogSelection, after: int | None, limit: int = BATCH_SIZE
    ) -> tuple[list[RawRow], bool]:
        through = selection.through
        if selection.run_id is None:
            async with self._database.connection() as db:
                found = await auditing.span(db, after, through, limit)
            return found, len(found) == limit
        rows = [
            row
            for row in await run_history.from_database(self._database, selection.run_id)
            if row.position > (after or 0) and (through is None or row.position <= through)
        ]
        return rows[:limit], len(rows) > limit

    async def private_bodies(self, positions: Collection[int]) -> dict[int, bytes]:
        async with self._database.connection() as db:
            return await auditing.private_bodies(db, positions)


class ApiLogReader(LogReader):
    """Reads the log through the api, which needs only a token."""

    def __init__(self, client: "Client") -> None:
        self._client = client

    async def head(self, time: datetime | None = None) -> Anchor:
        return await self._client.audit_head(time=time)

    async def replay(self, run_id: str, at: int | None, time: datetime | None) -> Replay:
        return await self._client.replay_run(run_id, at=at, time=time)

    async def page(self, selection: LogSelection, after: int | None) -> tuple[list[RawRow], bool]:
        if selection.run_id is None:
            found = await self._client.read(reads.AUDIT_ROWS, ListAuditRows(after, selection.through))
            return found.rows, found.more
        page = await self._client.audit_events(
            after=after, through=selection.through, run_id=selection.run_id, limit=MAX_PAGE_SIZE
        )
        return list(map(row_of, page.events)), page.next_cursor is not None


class _Credentials(settings.Settings):
    database_url: str | None = None


@asynccontextmanager
async def open_log(data_dir: Path | None) -> AsyncIterator[LogReader]:
    """Use the database if its URL is configured, and otherwise the api."""
    if settings.load(_Credentials, data_dir).database_url:
        async with Database(settings.load(settings.DatabaseSettings, data_dir), "audit") as database:
            yield DatabaseLogReader(database)
    else:
        from memind_orchestrator.client import Client

        async with Client.from_env("auditor", data_dir=data_dir) as client:
            yield ApiLogReader(client)
