"""Finds out whether the log has gone back, and lists the runs that this has left in doubt."""

from datetime import datetime
from typing import NamedTuple

from memind_projections.projection import Connection
from memind_schemas.restore import HeadMark
from memind_schemas.routing import RestoreCause
from memind_schemas.runs import DoubtResolved, RunDoubted

# Ending the epoch fences a leader that has not noticed, so the next takeover records the restore first of all.
_WENT_BACK = """
with found as (
    update memind_orchestrator.lineage
    set ids = ids {also}|| gen_random_uuid()::text, cause = '{cause}', written_by = default, written_to = default
    where {condition}
    returning true
), fenced as (
    update memind_orchestrator.head set epoch = epoch + 1, lease_until = '-infinity' where exists (select from found)
)
select exists (select from found)
"""

# Loading a dump changes the row's transaction id or its table's id. A physical copy, a crash, a failover,
# `vacuum full` and pg_upgrade change neither.
_IS_COPY = _WENT_BACK.format(
    cause="restored_backup", also="", condition="xmin <> written_by or tableoid <> written_to"
)

# Each restore adds a lineage id. A mark with an earlier id is ignored, since that loss is already recorded.
# The mark's own id is added too, in case this log never had it, so that the mark counts only once.
_LACKS_MARK = _WENT_BACK.format(
    cause="events_missing",
    also="|| $1::text ",
    condition="""$2::bigint > 0 and $1 <> all(ids[:cardinality(ids) - 1]) and not exists (
        select from memind_orchestrator.events where position = $2 and hash = $3
    )""",
)

_DECLARE = _WENT_BACK.format(cause="restored_backup", also="|| $1::text[] ", condition="true")

_IS_KEPT = "select to_regclass('memind_orchestrator.lineage') is not null"
_IDS = "select ids from memind_orchestrator.lineage"

_CURRENT = """
select ids[cardinality(ids)], position, hash, cause,
       (select time from memind_orchestrator.events where events.position = head.position)
from memind_orchestrator.lineage, memind_orchestrator.head
"""

_IN_DOUBT = f"""
select open.stream, latest.position
from memind_orchestrator.open_streams as open, lateral (
    select type, position from memind_orchestrator.events
    where stream = open.stream and type in ('{RunDoubted.TYPE}', '{DoubtResolved.TYPE}')
    order by sequence desc limit 1
) as latest
where open.stream like 'run/%' and latest.type = '{RunDoubted.TYPE}'
"""


class Lineage(NamedTuple):
    head: HeadMark
    cause: RestoreCause | None
    """How the log was last found to have gone back. None if it never was."""
    last_event_at: datetime | None


async def current(db: Connection) -> Lineage:
    ((lineage_id, position, head_hash, cause, time),) = await db.fetch(_CURRENT)
    return Lineage(HeadMark(lineage_id, position, head_hash), cause, time)


async def check_for_copy(db: Connection) -> bool:
    """If the database was loaded from a dump, note that the log went back, fence the leader and return True."""
    return bool(await db.fetchval(_IS_COPY))


async def check_mark(db: Connection, mark: HeadMark) -> bool:
    """Like `check_for_copy`, but the condition is that the log lacks the marked event."""
    return bool(await db.fetchval(_LACKS_MARK, mark.lineage_id, mark.position, mark.hash))


async def ids(db: Connection) -> list[str]:
    """Every id that this log has had. A database of release 0.1.0 has none."""
    found: list[str] = await db.fetchval(_IDS) if await db.fetchval(_IS_KEPT) else []
    return found


async def declare_restored(db: Connection, replaced_ids: list[str]) -> None:
    """Note that the log went back. The replaced log's marks are then ignored, so that the loss counts only once."""
    await db.execute(_DECLARE, replaced_ids)


async def runs_in_doubt(db: Connection, after: int, limit: int) -> list[tuple[str, int]]:
    """The stream of each run in doubt, with the position at which it became so, in that order."""
    rows = await db.fetch(
        f"{_IN_DOUBT} and latest.position > $1 order by latest.position limit $2", after, limit
    )
    return [(row[0], row[1]) for row in rows]


async def count_in_doubt(db: Connection) -> int:
    count: int = await db.fetchval(f"select count(*) from ({_IN_DOUBT}) as runs")
    return count
