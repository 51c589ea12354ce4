"""Finds what the log holds about a user. It reads private bodies, so no read model needs the user's id."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple, TypeVar

from asyncpg import Record

from memind_domain import job, routing, run
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.reading import CURRENT_PRIVATE
from memind_schemas.codec import encode
from memind_schemas.execution import ArtifactRef
from memind_schemas.pages import PAGE_BYTES, first_page
from memind_schemas.routing import GatesConfigured, PrivateGates, RoutingSet, UserIds
from memind_schemas.stored import decode_event
from memind_schemas.users import ExportedListing, UserData

T = TypeVar("T")

_ALLOWLISTS_AT_ONCE = 16  # each may be as large as a request

# The first two conditions are those of a partial index, which the planner would not use otherwise.
_RUNS = f"""
select substr(stream, length('{run.KIND.prefix}') + 1), position,
       exists (select from memind_orchestrator.open_streams where open_streams.stream = events.stream)
from memind_orchestrator.events
where private is not null and type = 'workflow_run_validated'
  and memind_orchestrator.requester_hash(private) = sha256($1)
order by position + 0
"""
_ALLOWLIST_POSITIONS = f"""
select position from memind_orchestrator.events
where stream = '{routing.STREAM}' and type in ('{RoutingSet.TYPE}', '{GatesConfigured.TYPE}') order by sequence
"""
# The search only saves sending the bodies that cannot match. The others are decoded and checked.
_ALLOWLISTS = f"""
select position, time, type, version, body, allowlist
from memind_orchestrator.events, lateral (select {CURRENT_PRIVATE} as allowlist) as current
where position = any($1) and position($2 in allowlist) > 0 order by position
"""
_EVENTS = f"""
select * from (
    select position, stream, type, version, time, body, private,
           sum(size) over (order by position + 0) - size as bytes_before, count(*) over () as unread
    from memind_orchestrator.events, coalesce(octet_length(private) + octet_length(body), octet_length(body)) as size
    where stream = any($1) and position + 0 > $2 and erased_by is null
) as page where bytes_before < {PAGE_BYTES} order by position + 0
"""
_ARTIFACTS = """
select content from unnest($1::text[], $2::bytea[]) with ordinality as wanted (stream, sha256, number)
left join memind_orchestrator.artifacts using (stream, sha256) order by number
"""
_ATTEMPTS_WITH_OUTPUT = """
select stream, attempt, sum(octet_length(content)) as size from memind_orchestrator.job_output
where stream = any($1) group by 1, 2 order by 1, 2
"""
_OUTPUT = """
select stream, attempt, string_agg(content, '' order by end_offset)
from unnest($1::text[], $2::integer[]) as wanted (stream, attempt)
join memind_orchestrator.job_output using (stream, attempt) group by 1, 2 order by 1, 2
"""


class UserRun(NamedTuple):
    run_id: str
    first_position: int
    is_open: bool


class Listing(NamedTuple):
    """A version of routing or of the gate settings that lists a user, and its whole allowlist."""

    version: ExportedListing
    allowlist: UserIds | PrivateGates


async def runs(database: Database, user_id: str) -> list[UserRun]:
    """The user's runs that are not erased, oldest first."""
    async with database.connection() as db:
        return list(map(UserRun._make, await db.fetch(_RUNS, encode(user_id))))


async def listings(database: Database, user_id: str) -> AsyncIterator[Listing]:
    """The versions that list the user, oldest first."""
    async with database.connection() as db:
        positions = [row[0] for row in await db.fetch(_ALLOWLIST_POSITIONS)]
    for start in range(0, len(positions), _ALLOWLISTS_AT_ONCE):
        async with database.connection() as db:
            rows = await db.fetch(
                _ALLOWLISTS, positions[start : start + _ALLOWLISTS_AT_ONCE], encode(user_id)
            )
        for position, time, *columns in rows:
            match decode_event(*columns):
                case RoutingSet(version=version, private=UserIds() as listed) if user_id in listed.ids:
                    yield Listing(ExportedListing("routing", version, position, time), listed)
                case GatesConfigured(gates_version=version, private=PrivateGates() as allowed) if (
                    user_id in allowed.ids
                ):
                    yield Listing(ExportedListing("gates", version, position, time), allowed)


def count(run_count: int, versions: Iterable[ExportedListing]) -> UserData:
    counts = Counter(each.listed_in for each in versions)
    return UserData(run_count, counts["routing"], counts["gates"])


async def events(database: Database, streams: Collection[str]) -> AsyncIterator[Record]:
    """The rows of some streams, with their private bodies, in log order."""
    after = 0
    while True:
        async with database.connection() as db:
            rows = await db.fetch(_EVENTS, streams, after)
        for row in rows:
            yield row
        if not rows or len(rows) == rows[0]["unread"]:
            return
        after = rows[-1]["position"]


async def artifacts(
    database: Database, wanted: Sequence[ArtifactRef]
) -> AsyncIterator[tuple[ArtifactRef, bytes]]:
    """Each artifact with its content, unless its upload was cut off or its run has been erased."""
    for page in _pages(wanted, lambda each: each.size):
        streams = [job.stream_of(each.job_id) for each in page]
        async with database.connection() as db:
            rows = await db.fetch(_ARTIFACTS, streams, [bytes.fromhex(each.sha256) for each in page])
        for artifact, (content,) in zip(page, rows, strict=True):
            if content is not None:
                yield artifact, content


async def output(database: Database, streams: Collection[str]) -> AsyncIterator[tuple[str, int, bytes]]:
    """The stream, the number and the stored live output of each attempt that has any."""
    async with database.connection() as db:
        attempts = await db.fetch(_ATTEMPTS_WITH_OUTPUT, streams)
    for page in _pages(attempts, itemgetter("size")):
        async with database.connection() as db:
            rows = await db.fetch(_OUTPUT, [row["stream"] for row in page], [row["attempt"] for row in page])
        for stream, attempt, content in rows:
            if content:
                yield stream, attempt, content


def _pages(items: Sequence[T], size_of: Callable[[T], int]) -> Iterator[Sequence[T]]:
    while items:
        yield (page := first_page(items, size_of))
        items = items[len(page) :]
