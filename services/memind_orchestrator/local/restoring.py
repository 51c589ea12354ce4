"""Restores a backup into a stopped local stack. What it held stays until the backup has proved sound."""

from collections.abc import Callable
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

import asyncpg

from memind_orchestrator.audit.logs import DatabaseLogReader
from memind_orchestrator.audit.results import IntegrityError
from memind_orchestrator.audit.verify import verify_log
from memind_orchestrator.local import directory
from memind_orchestrator.local.postgres import Postgres
from memind_orchestrator.runtime.process import background
from memind_orchestrator.settings import DatabaseSettings
from memind_orchestrator.store import backups
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.migrate import migrate
from memind_schemas.audit import Anchor
from memind_schemas.errors import SETTING_PREFIX, SetupError

_ASIDE = "memind_restoring"


async def restore(
    data_dir: Path, backup: IO[bytes], replace: bool, verifying: Callable[[int, int], object]
) -> Anchor:
    """Returns the restored log's head. `verifying` is told of each batch, and of how many rows there are."""
    with directory.locked(data_dir):
        if (data_dir / "postgres" / "data").exists() and not replace:
            raise SetupError(f"{data_dir} has a database; add --replace to drop it, or use a new --data-dir")
        own = directory.addresses_and_tokens(directory.read(data_dir), None, None)
        url = own[f"{SETTING_PREFIX}DATABASE_URL"]
        postgres = Postgres(data_dir, url)
        directory.save(data_dir, own)
        with postgres.child() as server:
            await postgres.initialise(server)
            await server.start()
            try:
                async with background(server.raise_on_exit()):
                    await postgres.create_database()
                    return await _replace_database(url, backup, verifying)
            finally:
                await server.stop()


async def _replace_database(url: str, backup: IO[bytes], verifying: Callable[[int, int], object]) -> Anchor:
    name, aside = urlsplit(url).path.lstrip("/"), urlsplit(url)._replace(path=f"/{_ASIDE}").geturl()
    db = await asyncpg.connect(url, database="postgres")
    try:
        await db.execute(f"drop database if exists {_ASIDE}")
        await db.execute(f"create database {_ASIDE}")
        backups.load(aside, backup)
        head = await _verified(aside, verifying)
        # One transaction, so that whenever this is killed, one whole database has the name.
        await db.execute(
            f"alter database {name} rename to {_ASIDE}_old; alter database {_ASIDE} rename to {name};"
            f"alter database {_ASIDE}_old rename to {_ASIDE}"
        )
        return head
    finally:
        await db.execute(f"drop database if exists {_ASIDE} with (force)")
        await db.close()


async def _verified(url: str, verifying: Callable[[int, int], object]) -> Anchor:
    async with Database(DatabaseSettings(database_url=url), "restore") as database:
        log = DatabaseLogReader(database)
        head = await log.head()  # before migrating, which would make an empty log of a foreign backup
        await migrate(database)
        try:
            await verify_log(log, head, (), lambda count: verifying(count, head.position))
        except IntegrityError as broken:
            raise SetupError(f"the backup's log does not verify, so nothing was restored: {broken}") from None
        return head
