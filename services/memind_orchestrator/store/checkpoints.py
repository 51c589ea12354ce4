"""Each projector's lease, and the positions up to which it has folded and published the log."""

from typing import NamedTuple
from uuid import UUID

from memind_orchestrator.store.writing import LEASE, LEASE_IS_OVER
from memind_projections.projection import Connection, Projection

_ACQUIRE_LEASE = f"""
insert into memind_orchestrator.projectors as held (name, holder, lease_until)
values ($1, $2, clock_timestamp() + $3)
on conflict (name) do update set holder = excluded.holder, lease_until = excluded.lease_until
where held.holder = excluded.holder or {LEASE_IS_OVER.format(lease="held.lease_until")}
returning true
"""
_RELEASE_LEASE = """
update memind_orchestrator.projectors set lease_until = '-infinity' where name = $1 and holder = $2
"""
_EVICT = """
select pg_terminate_backend(pid) from pg_stat_activity
where datname = current_database() and usename = session_user and application_name = $2
  and xact_start < clock_timestamp() - $1::interval and pid <> pg_backend_pid()
"""
_IS_LEASED = f"""
select not {LEASE_IS_OVER.format(lease="lease_until")} from memind_orchestrator.projectors where name = $1
"""

_VERSION = "select version from memind_orchestrator.checkpoints where name = $1"
_READ = """
select (select position from {schema}.checkpoints where name = $1 and version = $2), position
from memind_orchestrator.head
"""
_ADVANCE = """
update {schema}.checkpoints set position = $4
where name = $1 and version = $2 and position = $3
returning true
"""
_RESET = """
insert into {schema}.checkpoints (name, version, position) values ($1, $2, $3)
on conflict (name) do update set version = excluded.version, position = excluded.position
"""

_PUBLISHED = """
select published_position, stream_id, stream_sequence from memind_orchestrator.projectors where name = $1
"""
_SAVE_PUBLISHED = """
update memind_orchestrator.projectors
set published_position = $3, stream_id = $4, stream_sequence = $5
where name = $1 and holder = $2
returning set_config('synchronous_commit', 'off', true) -- losing this only repeats some updates
"""


class Checkpoint(NamedTuple):
    """The position that a read model has folded up to, and the position of the log's head."""

    folded: int | None
    """None until this version of the read model exists."""
    head: int


class PublishCheckpoint(NamedTuple):
    """The last update that JetStream acknowledged: its position in the log, and its place in JetStream."""

    position: int
    stream_id: str
    sequence: int


async def acquire_lease(db: Connection, name: str, holder: UUID) -> bool:
    """Take or renew a projector's lease. It only avoids duplicate work: correctness rests on `advance`."""
    return bool(await db.fetchval(_ACQUIRE_LEASE, name, holder, LEASE))


async def evict_predecessor(db: Connection, application_name: str) -> None:
    """Terminate any transaction that the previous leader left open.

    No timeout ends a transaction whose client froze while PostgreSQL was sending it rows. The name is not
    read from this session, because a pooler may give every application's sessions the same one.
    """
    await db.execute(_EVICT, LEASE / 2, application_name)


async def is_leased(db: Connection, name: str) -> bool:
    return bool(await db.fetchval(_IS_LEASED, name))


async def release_lease(db: Connection, name: str, holder: UUID) -> None:
    await db.execute(_RELEASE_LEASE, name, holder)


async def read(db: Connection, projection: Projection) -> Checkpoint:
    (row,) = await db.fetch(_READ.format(schema=projection.schema), projection.name, projection.version)
    return Checkpoint(*row)


async def advance(db: Connection, projection: Projection, start: int, end: int) -> bool:
    """Compare and set the checkpoint from `start` to `end`. Returns False if another process moved it."""
    sql = _ADVANCE.format(schema=projection.schema)
    return bool(await db.fetchval(sql, projection.name, projection.version, start, end))


async def reset(db: Connection, projection: Projection, position: int = 0) -> None:
    await db.execute(_RESET.format(schema=projection.schema), projection.name, projection.version, position)


async def version(db: Connection, name: str) -> int | None:
    """The version of the projection that built the live read model, or None if there is none."""
    found: int | None = await db.fetchval(_VERSION, name)
    return found


async def published(db: Connection, name: str) -> PublishCheckpoint:
    row = await db.fetchrow(_PUBLISHED, name)
    return PublishCheckpoint(*row) if row else PublishCheckpoint(0, "", 0)


async def save_published(db: Connection, name: str, holder: UUID, checkpoint: PublishCheckpoint) -> None:
    await db.execute(_SAVE_PUBLISHED, name, holder, *checkpoint)
