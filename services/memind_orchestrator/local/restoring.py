"""Restores a backup into a stopped local stack. The old database is kept until the backup has been verified."""

from collections.abc import Callable
from pathlib import Path
from typing import IO

from memind_orchestrator.audit.logs import DatabaseLogReader
from memind_orchestrator.audit.results import IntegrityError
from memind_orchestrator.audit.verify import verify_log
from memind_orchestrator.local import backups, directory
from memind_orchestrator.local.postgres import Postgres
from memind_orchestrator.runtime.process import background
from memind_orchestrator.settings import DatabaseSettings
from memind_orchestrator.store import lineage, provisioning
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.migrate import migrate
from memind_schemas.audit import Anchor
from memind_schemas.errors import SETTING_PREFIX, SetupError


async def restore(
    data_dir: Path, backup: IO[bytes], replace: bool, on_verified: Callable[[int, int], object]
) -> Anchor:
    """Restore `backup` and return its log's head. `on_verified` gets the size of each batch and the total."""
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
                        return await _verified(new_url, on_verified)
            finally:
                await server.stop()


async def _verified(url: str, on_verified: Callable[[int, int], object]) -> Anchor:
    async with Database(DatabaseSettings(database_url=url), "restore") as database:
        log = DatabaseLogReader(database)
        head = await log.head()  # before migrating, which would give an unrelated backup an empty log
        await migrate(database)
        try:
            await verify_log(log, head, (), lambda count: on_verified(count, head.position))
        except IntegrityError as broken:
            raise SetupError(f"the backup's log does not verify, so nothing was restored: {broken}") from None
        async with database.connection() as db:
            await lineage.declare_restored(db)
        return head
