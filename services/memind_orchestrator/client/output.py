"""Client methods for a job's live output."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, cast
from urllib.parse import urlencode

from memind_orchestrator.client.base import BaseClient
from memind_orchestrator.client.http import fill_path
from memind_orchestrator.client.retry import retry_transient
from memind_schemas.base import Record
from memind_schemas.codec import decode_reply, encode
from memind_schemas.errors import TRANSIENT, Refusal
from memind_schemas.execution import LEASE_HEADER
from memind_schemas.output import APPEND_OUTPUT_PATH, OUTPUT_PATH, OutputBatch, OutputEnd, OutputEvent
from memind_schemas.workers import Lease

_Events = AsyncGenerator[OutputEvent | None, None]


class OutputCalls(BaseClient):
    async def append_output(self, lease: Lease, batch: OutputBatch) -> None:
        path = fill_path(APPEND_OUTPUT_PATH, {"jobId": lease.job_id})

        async def attempt(left: float) -> None:
            reply = await self.http.call("POST", path, encode(batch), left, {LEASE_HEADER: lease.lease_token})
            decode_reply(reply, Record)

        await retry_transient(attempt, self.timeout)

    async def job_output(
        self, job_id: str, *, cursor: str | None = None, follow: bool = True
    ) -> AsyncGenerator[OutputEvent, None]:
        """Yield a job's output from its start, or after `cursor`, and finally an `OutputEnd`.

        With `follow`, that comes when the job has ended, and otherwise after the output so far. A broken
        connection is resumed, unless the api stays unavailable for `timeout` seconds.
        """

        async def connect(left: float) -> tuple[_Events, OutputEvent | None]:
            events = self._output_events(job_id, cursor, follow)
            return events, await anext(events)

        while True:
            events, event = await retry_transient(connect, self.timeout)
            try:
                async with aclosing(events):
                    while True:
                        if event:
                            cursor = event.cursor
                            yield event
                        if isinstance(event, OutputEnd):
                            return
                        event = await anext(events)
            except Refusal as refusal:
                if refusal.code not in TRANSIENT:
                    raise

    async def _output_events(self, job_id: str, cursor: str | None, follow: bool) -> _Events:
        """The events of one connection, with None for a keepalive. It ends only by raising `Refusal`."""
        query = {"follow": "true" if follow else "false"} | ({"cursor": cursor} if cursor else {})
        target = f"{fill_path(OUTPUT_PATH, {'jobId': job_id})}?{urlencode(query)}"
        async with aclosing(self.http.events(target)) as events:
            async for name, data in events:
                yield None if name == b"keepalive" else decode_reply(data, cast(Any, OutputEvent))
        raise Refusal("unavailable", "the api closed the stream before its end")
