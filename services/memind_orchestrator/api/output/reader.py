"""Reads a job's output from a cursor, a bounded part at a time, across its attempts.

An attempt that ended before the reader reached it is read from its `log` and `checks` artifacts, which hold more
and last longer than its live output. Any other attempt is read from its live output.
"""

import codecs
import re
from collections import defaultdict
from typing import NamedTuple, Self

from memind_domain import job
from memind_domain.log.fold import fold_all
from memind_orchestrator.store import artifacts, job_output, reading
from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection
from memind_schemas.erasure import Erased
from memind_schemas.errors import Refusal
from memind_schemas.execution import ArtifactRef
from memind_schemas.fields import MAX_POSITION
from memind_schemas.jobs import ArtifactAttached, JobLeased, JobSnapshot
from memind_schemas.output import MAX_BATCH_BYTES, OutputEnd, OutputEvent, OutputGap, OutputText

_LOG_NAMES = ("log", "checks")
_LIVE = 0
_CURSOR = re.compile(r"([1-9][0-9]{0,5})-([0-2])-([0-9]{1,18})")


class Cursor(NamedTuple):
    attempt: int = 1
    source: int = _LIVE
    """`_LIVE` for the live output, or else the number of one of the attempt's log artifacts, from 1."""
    offset: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (parts := _CURSOR.fullmatch(text)):
            raise Refusal("invalid_request", "cursor: send the id of an event of this stream, or none")
        return cls(*map(int, parts.groups()))

    def __str__(self) -> str:
        return f"{self.attempt}-{self.source}-{self.offset}"


class _JobView(NamedTuple):
    snapshot: JobSnapshot
    is_open: bool
    ended_attempts: int
    logs: dict[int, list[ArtifactRef]]
    """Each attempt's log artifacts, in the order of `_LOG_NAMES`."""


class OutputReader:
    def __init__(self, database: Database, job_id: str, cursor: Cursor, *, follow: bool) -> None:
        self._database = database
        self._job_id = job_id
        self._cursor = cursor
        self._follow = follow

    async def read(self) -> list[OutputEvent]:
        """The next events. An empty list means that there are none until the job changes."""
        async with self._database.connection() as db:
            # The job is read first: once it shows an attempt as ended, that attempt's output is all stored.
            view = await _load(db, self._job_id)
            if self._cursor.attempt > view.ended_attempts + 1:
                raise _cursor_expired()
            while True:
                before = self._cursor
                if events := await self._read_attempt(db, view):
                    return events
                if self._cursor == before:
                    break
        if view.is_open and self._follow:
            return []
        return [OutputEnd(view.snapshot.status, view.snapshot.reason, str(self._cursor))]

    async def _read_attempt(self, db: Connection, view: _JobView) -> list[OutputEvent]:
        attempt = self._cursor.attempt
        has_ended = attempt <= view.ended_attempts
        logs = view.logs.get(attempt, []) if has_ended else []
        if logs and self._cursor == Cursor(attempt):
            self._cursor = Cursor(attempt, source=1)
        if self._cursor.source == _LIVE:
            return await self._read_live(db, has_ended)
        return await self._read_artifact(db, logs)

    async def _read_live(self, db: Connection, has_ended: bool) -> list[OutputEvent]:
        attempt, _, offset = self._cursor
        extent = await job_output.extent(db, self._job_id, attempt)
        if offset > (extent.end_offset if extent else 0):
            raise _cursor_expired()
        events: list[OutputEvent] = []
        for end, content in await job_output.read(db, self._job_id, attempt, offset):
            start = end - len(content)
            if start > offset:
                events.append(OutputGap(attempt, start - offset, self._move(attempt, _LIVE, start)))
            if text := content[max(offset - start, 0) :].decode(errors="replace"):
                events.append(OutputText(attempt, text, self._move(attempt, _LIVE, end)))
            offset = end
        if has_ended and not events:
            cursor = self._move(attempt + 1)
            if extent and not extent.is_complete:
                events.append(OutputGap(attempt, None, cursor))
        return events

    async def _read_artifact(self, db: Connection, logs: list[ArtifactRef]) -> list[OutputEvent]:
        attempt, source, offset = self._cursor
        if source > len(logs) or offset > logs[source - 1].size:
            raise _cursor_expired()
        log, is_last_log = logs[source - 1], source == len(logs)
        following = Cursor(attempt + 1) if is_last_log else Cursor(attempt, source + 1)
        content = await artifacts.get_part(db, self._job_id, log.sha256, offset, MAX_BATCH_BYTES)
        if content is None:  # its upload was recorded, but did not finish
            return [OutputGap(attempt, log.size - offset, self._move(*following))]
        if offset + MAX_BATCH_BYTES < log.size:
            text, used = codecs.utf_8_decode(content, "replace", False)  # leaves out a partial character
            return [OutputText(attempt, text, self._move(attempt, source, offset + used))]
        text, cursor = content.decode(errors="replace"), self._move(*following)
        if not text:
            return []
        return [OutputText(attempt, text if is_last_log or text.endswith("\n") else text + "\n", cursor)]

    def _move(self, attempt: int, source: int = _LIVE, offset: int = 0) -> str:
        self._cursor = Cursor(attempt, source, offset)
        return str(self._cursor)


async def _load(db: Connection, job_id: str) -> _JobView:
    """Fold the job from the log, so that following needs no projector."""
    name = job.KIND.stream_of(job_id)
    history = await reading.histories(db, [name], MAX_POSITION)
    stream = fold_all(history).get(name)
    if stream is None:
        raise Refusal("not_found", "jobId: no job has this id")
    if isinstance(stream.state, Erased):
        raise Refusal("run_deleted", "the job's run was deleted, and its output with it")
    attempt, attached = 0, defaultdict[int, dict[str, ArtifactRef]](dict)
    for recorded in history:
        match recorded.event:
            case JobLeased(attempt=number):
                attempt = number
            case ArtifactAttached(artifact=artifact):
                attached[attempt][artifact.name] = artifact
    logs = {
        number: [named[each] for each in _LOG_NAMES if each in named] for number, named in attached.items()
    }
    dispatched = stream.state if isinstance(stream.state, job.Job) else None
    ended_attempts = attempt - 1 if dispatched and dispatched.is_leased else attempt
    return _JobView(job.snapshot(stream), bool(dispatched and dispatched.is_open), ended_attempts, logs)


def _cursor_expired() -> Refusal:
    return Refusal(
        "cursor_expired", "cursor: the output at this place is no longer kept; start again without it"
    )
