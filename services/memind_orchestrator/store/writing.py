"""The writer's side of the log: taking over, appending under the fence, and stepping down."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from memind_orchestrator.store.rows import EventRow
from memind_projections.projection import Connection

LEASE = timedelta(seconds=3)
"""How long standbys wait for a silent engine. Only liveness rests on it; safety rests on the epoch."""

_TAKE_OVER = """
update memind_orchestrator.head
set epoch = epoch + 1, lease_until = clock_timestamp() + $2
where epoch = $1 or lease_until < clock_timestamp()
returning epoch, position, hash
"""

# One statement, so one round trip and one commit. If the head is not as we left it, nothing is written.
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
    epoch: int
    position: int
    hash: bytes


class Fenced(Exception):
    """Another engine took over, or the log is no longer the one that this engine loaded."""


async def take_over(db: Connection, own_epoch: int | None) -> Head | None:
    """Raise the epoch, unless another engine's lease is live. That also fences our own commit in doubt."""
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
    """Commit `rows` and renew the lease. With no rows, it still proves that `head` is the head."""
    end = Head(head.epoch, rows[-1].position, rows[-1].hash) if rows else head
    fence = head.epoch, head.hash, end.position, end.hash, LEASE
    if not await db.fetchval(_APPEND, *fence, time, rows, opened, closed):
        raise Fenced
    return end


async def step_down(db: Connection, epoch: int) -> None:
    await db.execute(_STEP_DOWN, epoch)
