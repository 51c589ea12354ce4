"""Writes to the log: taking over as leader, appending under the epoch check, and stepping down."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from memind_domain.evidence.wiring import PortalProcess
from memind_orchestrator.store.rows import EventRow
from memind_projections.projection import Connection

LEASE = timedelta(seconds=3)
"""How long standbys wait for a silent leader. It only times takeovers: the epoch prevents two writers."""

LEASE_IS_OVER = f"""(
    {{lease}} not between clock_timestamp() and clock_timestamp() + interval '{2 * LEASE.seconds} s'
)"""
"""An SQL condition. A lease that ends too far ahead was given before the database's clock went back."""

_TAKE_OVER = f"""
update memind_orchestrator.head
set epoch = epoch + 1, lease_until = clock_timestamp() + $2
where epoch = $1 or {LEASE_IS_OVER.format(lease="lease_until")}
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
){portals}
select exists (select from fence)
"""
_PORTALS = """, portals as (
    insert into memind_orchestrator.portal_processes
    select * from unnest($10::memind_orchestrator.portal_processes[]) where exists (select from fence)
    on conflict (key) do update
    set (saved_at, portal_id, heard_at, shadow_wiring, validation_gate, handoff, first_omitted, last_omitted) = (
        excluded.saved_at, excluded.portal_id, excluded.heard_at, excluded.shadow_wiring,
        excluded.validation_gate, excluded.handoff, excluded.first_omitted, excluded.last_omitted
    )
), forgotten as (
    delete from memind_orchestrator.portal_processes
    where saved_at < $6::timestamptz - interval '31 days' and key not in (select key from unnest($10))
)"""
_APPEND_EVENTS, _APPEND_WITH_PORTALS = _APPEND.format(portals=""), _APPEND.format(portals=_PORTALS)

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
    portals: Sequence[PortalProcess] = (),
) -> Head:
    """Commit `rows`, update the open streams and the Portal processes, and renew the lease. Returns the new head.

    Raises `Fenced` if `head` is no longer the log's head, even when there are no rows.
    """
    end = Head(head.epoch, rows[-1].position, rows[-1].hash) if rows else head
    fence = head.epoch, head.hash, end.position, end.hash, LEASE
    arguments = *fence, time, rows, opened, closed
    if portals:
        committed = await db.fetchval(
            _APPEND_WITH_PORTALS, *arguments, [_row(each, time) for each in portals]
        )
    else:
        committed = await db.fetchval(_APPEND_EVENTS, *arguments)
    if not committed:
        raise Fenced
    return end


def _row(process: PortalProcess, time: datetime) -> tuple[object, ...]:
    wiring = process.wiring
    assert wiring
    flags = wiring.shadow_wiring_enabled, wiring.validation_gate_enabled, wiring.handoff_enabled
    return process.key, time, wiring.portal_id, process.heard_at, *flags, *(process.omitted or (None, None))


async def step_down(db: Connection, epoch: int) -> None:
    """End the lease, so that a standby can take over at once."""
    await db.execute(_STEP_DOWN, epoch)
