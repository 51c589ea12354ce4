"""Queries for webhooks: the endpoints in the log, and each one's queue of pending messages."""

from collections.abc import Sequence
from typing import NamedTuple

from memind_domain import run
from memind_domain.log.fold import fold_all
from memind_domain.webhooks import messages, registry
from memind_domain.webhooks.registry import Endpoint, Registry
from memind_orchestrator.store import reading
from memind_projections.projection import Connection
from memind_schemas.fields import MAX_POSITION
from memind_schemas.stored import RecordedEvent
from memind_schemas.webhooks import MAX_COUNTED_MESSAGES, Destination, DestinationStored, Webhook

SCAN_EVENTS = 50_000

# The scan skips the events from before the oldest endpoint was added.
_CHECKPOINT = """
select position, greatest(position, (
    select min(position + 0) from memind_orchestrator.events where stream = any($1)
)) from memind_orchestrator.webhook_checkpoint
"""

# One statement, so the messages are queued exactly when the checkpoint moves past their events. The first event
# of an endpoint's destination stream marks where it was added. `|| ''` makes the planner use the range of
# positions, not an index of all the runs that ever ended.
_ENQUEUE = f"""
with advanced as (
    update memind_orchestrator.webhook_checkpoint set position = $3 where position = $1 returning true
), found as materialized (
    select position, type, starts_with(stream, '{run.KIND.prefix}') as is_of_run
    from memind_orchestrator.events
    where position > $2 and position <= $3 and type || '' = any($6) and erased_by is null
      and (not starts_with(stream, '{run.KIND.prefix}') or (
          select true from memind_orchestrator.events as admission
          where admission.stream = '{run.ADMISSION_KIND.prefix}' || substr(events.stream, {len(run.KIND.prefix) + 1})
            and admission.sequence = 1
      ))
)
insert into memind_orchestrator.webhook_messages (endpoint, position, is_of_run)
select wanted.endpoint, found.position, found.is_of_run
from unnest($4::integer[], $5::text[], $6::text[]) as wanted (endpoint, destination, type)
join found using (type)
where exists (select from advanced) and found.position > (
    select position from memind_orchestrator.events where stream = wanted.destination and sequence = 1
)
returning endpoint
"""

_NEXT = """
select position, failures from memind_orchestrator.webhook_messages
where endpoint = $1 and due_at <= now() order by failures, is_of_run, position limit 1
"""
_SECONDS_UNTIL_RETRY = """
select extract(epoch from min(due_at) - now())::float8 from memind_orchestrator.webhook_messages
where endpoint = $1 and failures > 0
"""
_EVENT = """
select position, stream, sequence, time, type, version, body, hash from memind_orchestrator.events
where position = $1 and erased_by is null
"""
_DROP = "delete from memind_orchestrator.webhook_messages where endpoint = $1 and position = $2"
_DELIVERED = f"""
with dropped as ({_DROP} returning endpoint)
insert into memind_orchestrator.webhook_totals as known select endpoint, 1, now() from dropped
on conflict (endpoint) do update set delivered = known.delivered + 1, last_delivered_at = now()
returning set_config('synchronous_commit', 'off', true) -- losing this only repeats the message
"""
_FAILED = """
update memind_orchestrator.webhook_messages
set failures = failures + 1, last_error = $3, due_at = now() + make_interval(secs => $4)
where endpoint = $1 and position = $2
"""
_FORGET = """
with totals as (delete from memind_orchestrator.webhook_totals where endpoint = any($1))
delete from memind_orchestrator.webhook_messages where endpoint = any($1)
"""
_STATE = f"""
select coalesce(max(delivered), 0), max(last_delivered_at),
    (select count(*) from (
        select from memind_orchestrator.webhook_messages where endpoint = $1 limit {MAX_COUNTED_MESSAGES}
    ) as counted),
    (select last_error from memind_orchestrator.webhook_messages
     where endpoint = $1 and failures > 0 order by failures limit 1)
from memind_orchestrator.webhook_totals where endpoint = $1
"""


class PendingMessage(NamedTuple):
    """A message to send, and what it is made from."""

    position: int
    failures: int
    event_hash: bytes
    events: list[RecordedEvent]
    """As `messages.message` takes them. Empty if they have been erased."""


async def read_registry(db: Connection, through: int = MAX_POSITION) -> Registry:
    events = await reading.histories(db, [registry.STREAM], through)
    return registry.state_of(fold_all(events).get(registry.STREAM))


async def destination(db: Connection, endpoint: int) -> Destination | None:
    """An endpoint's address and secret, or None once it has been removed."""
    stream = registry.destination_stream(endpoint)
    match await reading.histories(db, [stream], MAX_POSITION, private=True):
        case [RecordedEvent(event=DestinationStored(private=Destination() as found))]:
            return found
    return None


async def enqueue(db: Connection, endpoints: Sequence[Endpoint], head: int) -> tuple[set[int], bool]:
    """Queue the messages for the next events. `endpoints` must be those that exist at `head`.

    Returns the endpoints that got any, and whether `head` was reached.
    """
    streams = {each.number: registry.destination_stream(each.number) for each in endpoints}
    ((checkpoint, after),) = await db.fetch(_CHECKPOINT, list(streams.values()))
    if after >= head:
        return set(), True
    through = min(head, after + SCAN_EVENTS)
    wanted = [
        (each.number, streams[each.number], event_type)
        for each in endpoints
        for event_type, message_type in messages.BY_EVENT_TYPE.items()
        if message_type in each.events
    ]
    rows = await db.fetch(_ENQUEUE, checkpoint, after, through, *zip(*wanted, strict=True))
    return {row[0] for row in rows}, through == head


async def next_message(db: Connection, endpoint: int) -> PendingMessage | None:
    """The first message that is due: those that have failed least come first, and those of runs come last."""
    if (due := await db.fetchrow(_NEXT, endpoint)) is None:
        return None
    position, failures = due
    if (row := await db.fetchrow(_EVENT, position)) is None:
        return PendingMessage(position, failures, b"", [])
    if row["type"] in messages.NEEDS_HISTORY:
        events = await reading.histories(db, [row["stream"]], position)
    else:
        events = reading.decode([row[:7]])
    return PendingMessage(position, failures, row["hash"], events)


async def seconds_until_retry(db: Connection, endpoint: int) -> float | None:
    seconds: float | None = await db.fetchval(_SECONDS_UNTIL_RETRY, endpoint)
    return seconds


async def mark_delivered(db: Connection, endpoint: int, position: int) -> None:
    await db.execute(_DELIVERED, endpoint, position)


async def mark_failed(db: Connection, endpoint: int, position: int, error: str, retry_seconds: float) -> None:
    await db.execute(_FAILED, endpoint, position, error, retry_seconds)


async def drop(db: Connection, endpoint: int, position: int) -> None:
    await db.execute(_DROP, endpoint, position)


async def forget_removed(db: Connection, state: Registry) -> None:
    """Delete the rows of removed endpoints. An outdated `state` does no harm, because numbers are not reused."""
    removed = set(range(1, state.last_number + 1)) - {each.number for each in state.endpoints}
    await db.execute(_FORGET, list(removed))


async def describe(db: Connection, endpoint: Endpoint) -> Webhook:
    (state,) = await db.fetch(_STATE, endpoint.number)
    return Webhook(endpoint.name, endpoint.events, endpoint.added_at, *state)
