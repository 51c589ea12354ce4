"""Collects the rows that tell one run's story, from the database or from an export."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial

import msgspec

from memind_domain.log import replay
from memind_domain.log.replay import RawRow
from memind_domain.routing import state as routing
from memind_orchestrator.store import auditing
from memind_orchestrator.store.database import Database
from memind_schemas.audit import Replay
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.portal import PortalEventRecorded


async def from_database(database: Database, run_id: str) -> list[RawRow]:
    # One snapshot, or a deletion could blank half of the story.
    async with database.transaction(repeatable_read=True) as db:
        first = replay.streams_of_run(run_id) | await auditing.reports(db, run_id)
        rows = await _following_names(first, partial(auditing.of_streams, db))
        rules = await auditing.of_streams(db, [routing.STREAM], _rules_position(rows))
    return _in_order(rows, rules)


async def from_export(read: Callable[[], Iterable[RawRow]], run_id: str) -> list[RawRow]:
    """`read` is called again whenever the story turns out to name a stream that was passed over."""
    mention = b'"runId":%b,' % encode(run_id)
    rules: dict[int, RawRow] = {}

    async def fetch(streams: Collection[str]) -> list[RawRow]:
        found = []
        for row in read():
            if row.stream == routing.STREAM:
                rules[row.position] = row
            elif row.stream in streams or (
                row.type == PortalEventRecorded.TYPE and mention in (row.body or b"")
            ):
                found.append(row)
        return found

    rows = await _following_names(replay.streams_of_run(run_id), fetch)
    return _in_order(rows, rules.values())


def replay_run(run_id: str, rows: list[RawRow], at: int | None, time: datetime | None) -> Replay:
    with _readable():
        return replay.replay(run_id, rows, at, time)


async def _following_names(
    streams: set[str], fetch: Callable[[Collection[str]], Awaitable[list[RawRow]]]
) -> list[RawRow]:
    rows: dict[int, RawRow] = {}
    wanted = streams
    while wanted:
        rows.update((row.position, row) for row in await fetch(wanted))
        with _readable():
            wanted = replay.streams_referenced_by(rows.values()) - streams
        streams = streams | wanted
    return list(rows.values())


def _rules_position(rows: list[RawRow]) -> int:
    with _readable():
        return replay.routing_position(rows)


def _in_order(rows: list[RawRow], rules: Iterable[RawRow]) -> list[RawRow]:
    if not rows:
        raise Refusal("not_found", "runId: no run has this id")
    return sorted([*rows, *rules])


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Refusal("internal_error", "an event of this run cannot be read; run `audit verify`") from None
    except LookupError as newer:
        raise Refusal("internal_error", str(newer)) from None
