"""Streams a user's export, a batch of runs at a time. It reads the same streams that erasing a run removes."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from aiohttp import web
from msgspec import Raw

from memind_domain import job, run
from memind_domain.evidence.streams import handoff_stream
from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.erasure import dependent_streams
from memind_domain.handlers.unit_of_work import ClockReading, StreamsNotLoaded, UnitOfWork
from memind_domain.log.fold import fold_all
from memind_domain.log.stream import Stream, has_state
from memind_domain.plan.execution import state as execution
from memind_domain.run import Run, result
from memind_orchestrator.api.access import require_role
from memind_orchestrator.runtime.process import log, now
from memind_orchestrator.store import auditing, reading, users
from memind_orchestrator.store.database import Database
from memind_schemas.codec import decode, decoder, encode
from memind_schemas.erasure import Erased
from memind_schemas.errors import Refusal
from memind_schemas.execution import ArtifactRef
from memind_schemas.fields import MAX_POSITION
from memind_schemas.jobs import ArtifactAttached, JobLeased
from memind_schemas.runs import RunResult, RunSnapshot
from memind_schemas.stored import SaltedBody
from memind_schemas.users import (
    ExportedArtifact,
    ExportedEvent,
    ExportedOutput,
    ExportedRun,
    ExportReceipt,
    ExportUser,
    UserExportLine,
)

RUNS_AT_ONCE = 50
"""Their results are in memory together, and each may be as large as a request."""

_NULL = Raw(b"null")


class _Outline(NamedTuple):
    """A run without its private parts, and the names of the streams that hold them."""

    run: RunSnapshot
    result: RunResult
    result_streams: list[str]
    streams: list[str]


async def serve(database: Database, request: web.Request) -> web.StreamResponse:
    caller = require_role(request, "admin")
    if request.query:
        raise Refusal("invalid_request", "this takes no query string; put userId in the JSON body")
    lines = _export(database, decode(await request.read(), ExportUser).user_id)
    first = await anext(lines)  # an outage so far still gets its own status
    log.info("user_export_started", actor=caller.actor)
    response = web.StreamResponse(headers={"Content-Type": "application/jsonl", "Cache-Control": "no-store"})
    with suppress(ConnectionError):
        await response.prepare(request)
        await response.write(encode(first) + b"\n")
        try:
            async for line in lines:
                await response.write(encode(line) + b"\n")
        except Refusal as refusal:
            await response.write(encode(refusal.failure) + b"\n")
    return response


async def _export(database: Database, user_id: str) -> AsyncIterator[UserExportLine]:
    async with database.connection() as db:
        head = await auditing.head(db)
    versions = [each.version async for each in users.listings(database, user_id)]
    for version in versions:
        yield version
    run_count = artifact_count = 0
    async for batch in _batches(database, user_id, head.position):
        async for line in _export_runs(database, batch):
            run_count += isinstance(line, ExportedRun)
            artifact_count += isinstance(line, ExportedArtifact)
            yield line
    yield ExportReceipt(users.count(run_count, versions), artifact_count, now(), head)


async def _batches(database: Database, user_id: str, position: int) -> AsyncIterator[list[_Outline]]:
    """The user's runs, oldest first. One that has been erased meanwhile is left out."""
    names = [run.stream_of(each.run_id) for each in await users.runs(database, user_id)]
    for start in range(0, len(names), RUNS_AT_ONCE):
        loaded = await _fold(database, names[start : start + RUNS_AT_ONCE], private=False)
        runs = [each for each in loaded.values() if has_state(each, Run)]
        for batch in _with_plan_runs_apart(sorted(runs, key=lambda each: each.first_position)):
            yield await _outlines(database, batch, position)


def _with_plan_runs_apart(runs: list[Stream[Run]]) -> Iterator[list[Stream[Run]]]:
    """A plan run may have thousands of jobs, so it is a batch of its own."""
    for _, batch in groupby(runs, lambda each: each.key if each.state.has_steps else None):
        yield list(batch)


async def _outlines(database: Database, runs: list[Stream[Run]], position: int) -> list[_Outline]:
    state = EngineState(position, new_token=str)
    uow = UnitOfWork(state, ClockReading(now(), 0), "api")
    while True:
        try:
            uow.require(*(name for each in runs if (name := _main_dependent(each))))
            return [_outline(each, uow) for each in runs if not _has_been_erased(each, uow)]
        except StreamsNotLoaded as missing:
            found = await _fold(database, missing.stream_names, private=False)
            state.loaded |= dict.fromkeys(missing.stream_names) | found


def _main_dependent(stream: Stream[Run]) -> str | None:
    """The stream of the run's job or of its steps. It is erased in the same commit as the run."""
    if stream.state.has_steps:
        return execution.stream_of(stream.key)
    return stream.state.job_id and job.stream_of(stream.state.job_id)


def _has_been_erased(stream: Stream[Run], uow: UnitOfWork) -> bool:
    name = _main_dependent(stream)
    return name is not None and has_state(uow.find_any(name), Erased)


def _outline(stream: Stream[Run], uow: UnitOfWork) -> _Outline:
    job_stream = uow.get(job.stream_of(stream.state.job_id)) if stream.state.job_id else None
    return _Outline(
        run.snapshot(stream),
        result.public_result(stream, job_stream.state if job_stream else None, uow.position),
        result.shown_streams(job_stream) if job_stream else [],
        [
            run.stream_of(stream.key),
            handoff_stream(stream.key),
            *dependent_streams(stream.key, stream.state, uow),
        ],
    )


async def _export_runs(database: Database, batch: list[_Outline]) -> AsyncIterator[UserExportLine]:
    results = await _fold(database, [name for each in batch for name in each.result_streams], private=True)
    for each in batch:
        yield ExportedRun(each.run, result.with_private_parts(each.result, each.result_streams, results))

    async with database.connection() as db:
        run_ids = await auditing.reports(db, [each.run.run_id for each in batch])
    run_ids |= {name: each.run.run_id for each in batch for name in each.streams}
    async for line in _export_streams(database, run_ids):
        yield line


async def _export_streams(database: Database, run_ids: Mapping[str, str]) -> AsyncIterator[UserExportLine]:
    """`run_ids` maps the name of each stream to the id of its run."""
    attached: list[ArtifactRef] = []
    async for row in users.events(database, list(run_ids)):
        has_content = row["private"] and row["type"] != JobLeased.TYPE  # a lease token is the worker's secret
        private = decoder(SaltedBody[Raw]).decode(row["private"]).value if has_content else _NULL
        stream = row["stream"]
        yield ExportedEvent(
            run_ids[stream], row["position"], stream, row["type"], row["time"], Raw(row["body"]), private
        )
        if row["type"] == ArtifactAttached.TYPE:
            attached.append(decoder(ArtifactAttached).decode(row["body"]).artifact)
    async for artifact, content in users.artifacts(database, attached):
        yield ExportedArtifact(run_ids[job.stream_of(artifact.job_id)], artifact, content)
    async for stream, attempt, text in users.output(database, list(run_ids)):
        job_id = stream.removeprefix(job.KIND.prefix)
        yield ExportedOutput(run_ids[stream], job_id, attempt, text.decode(errors="replace"))


async def _fold(database: Database, names: Collection[str], *, private: bool) -> dict[str, Stream[Any]]:
    if not names:
        return {}
    async with database.connection() as db:
        rows = await reading.history_rows(db, names, MAX_POSITION, private=private)
    return await asyncio.to_thread(lambda: fold_all(reading.decode(rows)))
