"""Writes to the log: taking over as leader, appending under the epoch check, and stepping down."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from memind_orchestrator.store.rows import EventRow
from memind_projections.projection import Connection

LEASE = timedelta(seconds=3)
"""How long standbys wait for a silent leader. It only times takeovers: the epoch prevents two writers."""

_TAKE_OVER = """
update memind_orchestrator.head
set epoch = epoch + 1, lease_until = clock_timestamp() + $2
where epoch = $1 or lease_until < clock_timestamp()
returning epoch, position, hash
"""

# One statement, so one round trip and one commit. It writes nothing unless the head still has the expected
# epoch and hash.
_APPEND = """
with fence as (
    update memind_orchestrator.head
    set position = $3, hash = $4, lease_until = clock_timestamp() + $5
    where epoch = $1 and hash = $2
    returning true
), appended as (
    insert into memind_orchestrator.events
        (time, position, stream, sequence, type, version, actor, body, private, hash)
    select $6, row.*
    from unnest($7::memind_orchestrator.new_event[]) as row
    where exists (select from fence)
), opened as (
    insert into memind_orchestrator.open_streams select unnest($8::text[]) where exists (select from fence)
), closed as (
    delete from memind_orchestrator.open_streams where stream = any($9) and exists (select from fence)
)
select exists (select from fence)
"""

_STEP_DOWN = "update memind_orchestrator.head set lease_until = '-infinity' where epoch = $1"


class Head(NamedTuple):
    """The end of the log, and the epoch of the engine that may append to it."""

    epoch: int
    position: int
    hash: bytes


class Fenced(Exception):
    """Another engine took over, or the log is no longer the one that this engine loaded."""


async def take_over(db: Connection, own_epoch: int | None) -> Head | None:
    """Become the leader by raising the epoch. Returns None while another engine holds the lease.

    The new epoch also fences any earlier commit of this engine's that is still in flight.
    """
    row = await db.fetchrow(_TAKE_OVER, own_epoch, LEASE)
    return Head(*row) if row else None


async def append(
    db: Connection,
    head: Head,
    time: datetime,
    rows: Sequence[EventRow],
    opened: Sequence[str],
    closed: Sequence[str],
) -> Head:
    """Commit `rows`, update the set of open streams, and renew the lease. Returns the new head.

    Raises `Fenced` if `head` is no longer the log's head, even when there are no rows.
    """
    end = Head(head.epoch, rows[-1].position, rows[-1].hash) if rows else head
    fence = head.epoch, head.hash, end.position, end.hash, LEASE
    if not await db.fetchval(_APPEND, *fence, time, rows, opened, closed):
        raise Fenced
    return end


async def step_down(db: Connection, epoch: int) -> None:
    """End the lease, so that a standby can take over at once."""
    await db.execute(_STEP_DOWN, epoch)
