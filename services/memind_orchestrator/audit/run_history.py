"""Collects all the events that concern one run, from the database or from an export, for replay."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial

import msgspec

from memind_domain import routing
from memind_domain.log import replay
from memind_orchestrator.store import auditing
from memind_orchestrator.store.database import Database
from memind_schemas.audit import RawRow, Replay
from memind_schemas.base import Record
from memind_schemas.codec import decoder
from memind_schemas.errors import Refusal
from memind_schemas.portal import PortalEventRecorded


class _RunReference(Record):
    run_id: str | None = None


class _PortalReport(Record):
    """The part of a `PortalEventRecorded` that names its run. An export may hold millions, so the rest is skipped."""

    event: _RunReference


async def from_database(database: Database, run_id: str) -> list[RawRow]:
    # Use one consistent read, or a concurrent deletion could blank only some of the events.
    async with database.transaction(repeatable_read=True) as db:
        first = replay.streams_of_run(run_id) | set(await auditing.reports(db, [run_id]))
        rows = await _fetch_with_references(first, partial(auditing.of_streams, db))
        routing_rows = await auditing.of_streams(db, [routing.STREAM], _routing_position(rows))
    return _in_order(rows, routing_rows)


async def from_export(read: Callable[[], Iterable[RawRow]], run_id: str) -> list[RawRow]:
    """`read` starts a new pass over the export. Another pass is needed whenever the events name a new stream."""
    routing_rows: dict[int, RawRow] = {}

    async def fetch(streams: Collection[str]) -> list[RawRow]:
        found = []
        for row in read():
            if row.stream == routing.STREAM:
                routing_rows[row.position] = row
            elif row.stream in streams or _reported_run(row) == run_id:
                found.append(row)
        return found

    rows = await _fetch_with_references(replay.streams_of_run(run_id), fetch)
    return _in_order(rows, routing_rows.values())


def replay_run(run_id: str, rows: list[RawRow], at: int | None, time: datetime | None) -> Replay:
    with _refuse_unreadable():
        return replay.replay(run_id, rows, at, time)


async def _fetch_with_references(
    streams: set[str], fetch: Callable[[Collection[str]], Awaitable[list[RawRow]]]
) -> list[RawRow]:
    """Fetch the rows of `streams`, and of every stream that those rows name, transitively."""
    rows: dict[int, RawRow] = {}
    wanted = streams
    while wanted:
        rows.update((row.position, row) for row in await fetch(wanted))
        with _refuse_unreadable():
            wanted = replay.streams_referenced_by(rows.values()) - streams
        streams = streams | wanted
    return list(rows.values())


def _reported_run(row: RawRow) -> str | None:
    """The run that one of Portal's events is about. None for any other row, and for one that is erased or damaged."""
    if row.type != PortalEventRecorded.TYPE or row.body is None:
        return None
    try:
        report: _PortalReport = decoder(_PortalReport).decode(row.body)
    except msgspec.DecodeError:
        return None
    return report.event.run_id


def _routing_position(rows: list[RawRow]) -> int:
    with _refuse_unreadable():
        return replay.routing_position(rows)


def _in_order(rows: list[RawRow], routing_rows: Iterable[RawRow]) -> list[RawRow]:
    if not rows:
        raise Refusal("not_found", "runId: no run has this id")
    return sorted([*rows, *routing_rows])


@contextmanager
def _refuse_unreadable() -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Refusal("internal_error", "an event of this run cannot be read; run `audit verify`") from None
    except LookupError as newer:
        raise Refusal("internal_error", str(newer)) from None
