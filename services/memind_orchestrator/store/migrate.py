"""Applies the numbered SQL files in `migrations/` that have not been applied yet."""

from importlib.resources import files

from memind_orchestrator.store.database import Database
from memind_schemas.errors import SetupError

_PREPARE = """
select pg_advisory_xact_lock(hashtext('memind_orchestrator.migrations'));
set local client_min_messages = warning;
do $$ begin
    -- `if not exists` would need the right to create schemas even where one was made for us.
    if to_regnamespace('memind_orchestrator') is null then create schema memind_orchestrator; end if;
end $$;
create table if not exists memind_orchestrator.migrations (
    name       text primary key,
    applied_at timestamptz not null default now()
);
"""
_PREPARED = "select to_regclass('memind_orchestrator.migrations') is not null"
_APPLIED = "select name from memind_orchestrator.migrations"
_RECORD = "insert into memind_orchestrator.migrations (name) values ($1)"


async def migrate(database: Database) -> None:
    """Apply the missing migrations in one transaction. Several processes may call this at once."""
    known = {file.name: file for file in (files(__package__) / "migrations").iterdir()}
    # Check with the normal timeout first. With the long one, a dead connection could delay a takeover.
    async with database.connection() as db:
        if await db.fetchval(_PREPARED) and {row["name"] for row in await db.fetch(_APPLIED)} == known.keys():
            return
    async with database.transaction(seconds=3600) as db:
        await db.execute(_PREPARE)
        applied = {row["name"] for row in await db.fetch(_APPLIED)}
        if newer := applied - known.keys():
            raise SetupError(f"a newer release migrated this database ({max(newer)}); upgrade this one")
        for name in sorted(known.keys() - applied):
            await db.execute(known[name].read_text())
            await db.execute(_RECORD, name)
