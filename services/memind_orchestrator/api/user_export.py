"""Streams a user's export, one run at a time. It reads the same streams that erasing a run removes."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from typing import Any

from aiohttp import web
from msgspec import Raw

from memind_domain import job, run
from memind_domain.evidence.streams import handoff_stream
from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.erasure import dependent_streams
from memind_domain.handlers.unit_of_work import ClockReading, StreamsNotLoaded, UnitOfWork
from memind_domain.log.fold import fold_all
from memind_domain.log.stream import Stream, has_state
from memind_domain.run import Run, result
from memind_orchestrator.api.access import require_role
from memind_orchestrator.runtime.process import log, now
from memind_orchestrator.store import artifacts, auditing, reading, users
from memind_orchestrator.store.database import Database
from memind_schemas.codec import decode, decoder, encode
from memind_schemas.erasure import Erased
from memind_schemas.errors import Refusal
from memind_schemas.fields import MAX_POSITION
from memind_schemas.jobs import ArtifactAttached, JobLeased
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

_NULL = Raw(b"null")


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
    for each in await users.runs(database, user_id):
        async for line in _export_run(database, each.run_id, head.position):
            run_count += isinstance(line, ExportedRun)
            artifact_count += isinstance(line, ExportedArtifact)
            yield line
    yield ExportReceipt(users.count(run_count, versions), artifact_count, now(), head)


async def _export_run(database: Database, run_id: str, position: int) -> AsyncIterator[UserExportLine]:
    state = EngineState(position, str)
    uow = UnitOfWork(state, ClockReading(now(), 0), "api")
    while True:
        try:
            stream = uow.find(run.stream_of(run_id))
            if not has_state(stream, Run) or any(has_state(each, Erased) for each in state.loaded.values()):
                return  # it has just been erased
            names = dependent_streams(run_id, stream.state, uow)
            job_stream = uow.get(job.stream_of(stream.state.job_id)) if stream.state.job_id else None
            break
        except StreamsNotLoaded as missing:
            state.loaded |= dict.fromkeys(missing.stream_names) | await _fold(
                database, missing.stream_names, private=False
            )

    shown = result.shown_streams(job_stream) if job_stream else []
    public = result.public_result(stream, job_stream.state if job_stream else None, position)
    yield ExportedRun(
        run.snapshot(stream),
        result.with_private_parts(public, shown, await _fold(database, shown, private=True)),
    )

    async with database.connection() as db:
        evidence = {handoff_stream(run_id), *await auditing.reports(db, run_id)}
    async for row in users.events(database, [run.stream_of(run_id), *names, *evidence]):
        has_content = row["private"] and row["type"] != JobLeased.TYPE  # a lease token is the worker's secret
        private = decoder(SaltedBody[Raw]).decode(row["private"]).value if has_content else _NULL
        yield ExportedEvent(
            run_id, row["position"], row["stream"], row["type"], row["time"], Raw(row["body"]), private
        )
        if row["type"] == ArtifactAttached.TYPE:
            artifact = decoder(ArtifactAttached).decode(row["body"]).artifact
            async with database.connection() as db:
                content = await artifacts.get(db, artifact.job_id, artifact.sha256)
            if content is not None:
                yield ExportedArtifact(run_id, artifact, content)
    async for name, attempt, text in users.output(database, names):
        yield ExportedOutput(
            run_id, name.removeprefix(job.KIND.prefix), attempt, text.decode(errors="replace")
        )


async def _fold(database: Database, names: Collection[str], *, private: bool) -> dict[str, Stream[Any]]:
    if not names:
        return {}
    async with database.connection() as db:
        rows = await reading.history_rows(db, names, MAX_POSITION, private=private)
    return await asyncio.to_thread(lambda: fold_all(reading.decode(rows)))
