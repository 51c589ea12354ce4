"""Applies the numbered SQL files in `migrations/` that have not been applied yet."""

from collections.abc import Mapping
from hashlib import sha256
from importlib.resources import files

from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection
from memind_schemas.errors import SetupError

MIGRATIONS = {
    file.name: file.read_text(encoding="utf-8")
    for file in sorted((files(__package__) / "migrations").iterdir(), key=lambda file: file.name)
}
CHECKSUMS = {name: sha256(sql.encode()).hexdigest() for name, sql in MIGRATIONS.items()}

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
alter table memind_orchestrator.migrations add column if not exists checksum text;
"""
_PREPARED = "select to_regclass('memind_orchestrator.migrations') is not null"
# Release 0.1.0 made the table without the column.
_APPLIED = "select name, to_jsonb(applied) ->> 'checksum' from memind_orchestrator.migrations as applied"
_RECORD = """
insert into memind_orchestrator.migrations (name, checksum) values ($1, $2)
on conflict (name) do update set checksum = excluded.checksum
"""


async def migrate(database: Database) -> None:
    """Apply the missing migrations in one transaction. Several processes may call this at once."""
    # Check with the normal timeout first. With the long one, a dead connection could delay a takeover.
    async with database.connection() as db:
        if await applied_migrations(db) == CHECKSUMS:
            return
    async with database.transaction(seconds=3600) as db:
        await db.execute(_PREPARE)
        applied = await applied_migrations(db)
        if conflict := find_conflict(applied):
            raise SetupError("; ".join(conflict))
        for name, sql in MIGRATIONS.items():
            if name not in applied:
                await db.execute(sql)
            await db.execute(_RECORD, name, CHECKSUMS[name])


async def applied_migrations(db: Connection) -> dict[str, str | None]:
    """The checksum of each migration that was applied, or None if it was applied without one."""
    return {row[0]: row[1] for row in await db.fetch(_APPLIED)} if await db.fetchval(_PREPARED) else {}


def find_conflict(applied: Mapping[str, str | None]) -> tuple[str, str] | None:
    """Why this release must not use a database with these migrations, and what to do about it."""
    if newer := applied.keys() - CHECKSUMS.keys():
        return f"a newer release migrated this database ({max(newer)})", "upgrade this one"
    for name, checksum in applied.items():
        if checksum not in (None, CHECKSUMS[name]):
            return (
                f"the migration {name} has been edited since it was applied",
                "install an unmodified release, and put any change in a new migration",
            )
    return None
