"""Restores a backup into a stopped local stack. The old database is kept until the backup has been verified."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import asyncpg
import msgspec

from memind_orchestrator.audit.logs import DatabaseLogReader
from memind_orchestrator.audit.results import IntegrityError
from memind_orchestrator.audit.verify import verify_log
from memind_orchestrator.local import backups, directory
from memind_orchestrator.local.postgres import Postgres
from memind_orchestrator.restore.carry_over import CarriedOver, carry_over
from memind_orchestrator.runtime.process import background
from memind_orchestrator.settings import DatabaseSettings
from memind_orchestrator.store import lineage, provisioning, reading, removals
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.migrate import migrate
from memind_orchestrator.store.removals import Removal
from memind_schemas.audit import Anchor
from memind_schemas.errors import SETTING_PREFIX, Refusal, SetupError

_SEARCH_SECONDS = 3600


class Restored(NamedTuple):
    head: Anchor
    """The head of the backup's log."""
    carried_over: CarriedOver | None
    """None if no database was replaced, or it cannot say what happened after the backup."""


class _LaterHistory(NamedTuple):
    removals: list[Removal]
    lineage_ids: list[str]


async def restore(
    data_dir: Path, backup: IO[bytes], replace: bool, on_verified: Callable[[int, int], object]
) -> Restored:
    """Restore `backup`. `on_verified` gets the size of each batch and the total."""
    with directory.locked(data_dir):
        if (data_dir / "postgres" / "data").exists() and not replace:
            raise SetupError(f"{data_dir} has a database; add --replace to drop it, or use a new --data-dir")
        settings = directory.addresses_and_tokens(directory.read(data_dir), None, None)
        url = settings[f"{SETTING_PREFIX}DATABASE_URL"]
        postgres = Postgres(data_dir, url)
        directory.save(data_dir, settings)
        with postgres.child() as server:
            await postgres.initialise(server)
            await server.start()
            try:
                async with background(server.raise_on_exit()):
                    await postgres.create_database()
                    async with provisioning.replacing_database(url) as new_url:
                        backups.load(new_url, backup)
                        return await _prepare(new_url, url, on_verified)
            finally:
                await server.stop()


async def _prepare(url: str, old_url: str, on_verified: Callable[[int, int], object]) -> Restored:
    async with _database(url) as database:
        head = await _verify(database, on_verified)
        later = await _history_after(head, old_url)
        async with database.connection() as db:
            await lineage.declare_restored(db, later.lineage_ids if later else [])
        return Restored(head, await carry_over(database, later.removals) if later else None)


def _database(url: str) -> Database:
    return Database(DatabaseSettings(database_url=url), "restore", size=4)


async def _verify(database: Database, on_verified: Callable[[int, int], object]) -> Anchor:
    log = DatabaseLogReader(database)
    head = await log.head()  # before migrating, which would give an unrelated backup an empty log
    await migrate(database)
    try:
        await verify_log(log, head, (), lambda count: on_verified(count, head.position))
    except IntegrityError as broken:
        raise SetupError(f"the backup's log does not verify, so nothing was restored: {broken}") from None
    return head


async def _history_after(head: Anchor, url: str) -> _LaterHistory | None:
    """What the old database knows of the time after the backup. None if it is damaged, or has another log."""
    # Damage is the usual reason for a restore, so it must not prevent one.
    with suppress(Refusal, asyncpg.PostgresError, msgspec.DecodeError, LookupError):
        async with _database(url) as database, database.connection(_SEARCH_SECONDS) as db:
            if await reading.hash_at(db, head.position) == head.hash:
                return _LaterHistory(await removals.after(db, head.position), await lineage.ids(db))
    return None
