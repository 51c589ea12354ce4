"""Routes through which a worker writes a job's live output, and a service follows it."""

import asyncio
from functools import partial

from aiohttp import web

from memind_orchestrator.api import responses
from memind_orchestrator.api.access import require_role
from memind_orchestrator.api.changes import ChangePoller
from memind_orchestrator.api.leases import send_under_lease
from memind_orchestrator.api.output.reader import Cursor, OutputReader
from memind_orchestrator.api.parameters import query_of
from memind_orchestrator.api.sse import SseConnection, SseConnections, resume_cursor
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.store import job_output
from memind_orchestrator.store.database import Database
from memind_schemas import commands
from memind_schemas.codec import decode, decode_parameters
from memind_schemas.errors import Refusal
from memind_schemas.output import (
    APPEND_OUTPUT_PATH,
    MAX_BATCH_BYTES,
    OUTPUT_PATH,
    FollowOutput,
    OutputBatch,
    OutputEnd,
    OutputEvent,
)

_POLL_SECONDS = 0.1
_SWEEP_SECONDS = 60


class OutputRoutes:
    def __init__(
        self,
        database: Database,
        broker: ReconnectingConnection,
        connections: SseConnections,
    ) -> None:
        self._database = database
        self._broker = broker
        self._connections = connections
        self.changes = ChangePoller(database, job_output.versions, _POLL_SECONDS)
        self.routes = [("POST", APPEND_OUTPUT_PATH, self._append), ("GET", OUTPUT_PATH, self.follow)]

    async def _append(self, request: web.Request) -> web.StreamResponse:
        caller = require_role(request, "worker")
        batch = decode(await request.read(), OutputBatch)
        content = batch.text.encode()
        if len(content) > MAX_BATCH_BYTES:
            raise Refusal("too_large", f"text: a batch is at most {MAX_BATCH_BYTES} bytes; split it")
        leased = await send_under_lease(self._broker, caller, commands.CHECK_LEASE, request)
        async with self._database.connection() as db:
            job_id = request.match_info["jobId"]
            await job_output.append(db, job_id, leased.attempt, batch.offset, content, batch.last)
        return responses.json(b"{}")

    async def follow(self, request: web.Request) -> web.StreamResponse:
        require_role(request, "service")
        query = decode_parameters(query_of(request, request.match_info), FollowOutput)
        after = resume_cursor(request, query.cursor)
        cursor = Cursor.parse(after) if after else Cursor()
        reader = OutputReader(self._database, query.job_id, cursor, follow=query.follow)

        async def relay(events: list[OutputEvent], connection: SseConnection) -> None:
            while True:
                for event in events:
                    await connection.send(str(event.__struct_config__.tag), event, event.cursor)
                    if isinstance(event, OutputEnd):
                        return
                if not events:
                    await changed.wait()
                changed.clear()
                events = await reader.read()

        async def keepalive(connection: SseConnection) -> None:
            await connection.send("keepalive", {})

        with self.changes.watch(query.job_id) as changed:
            events = await reader.read()  # before the stream opens, so that a refusal has its HTTP status
            return await self._connections.serve(request, partial(relay, events), keepalive)


async def sweep_forever(database: Database) -> None:
    """Delete the live output of jobs that ended long enough ago. Several api processes may do so at once."""
    while True:
        await asyncio.sleep(_SWEEP_SECONDS)
        await retry_forever("output_sweep", partial(_sweep, database))


async def _sweep(database: Database) -> None:
    async with database.connection() as db:
        job_ids = await job_output.expired_jobs(db)
    for job_id in job_ids:
        async with database.connection() as db:
            await job_output.delete(db, job_id)
