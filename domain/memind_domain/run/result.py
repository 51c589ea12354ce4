"""A run's result, and the streams that hold its private parts: summaries, file names and conflicts."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from msgspec.structs import replace

from memind_domain.job import Job
from memind_domain.log.stream import Stream, StreamKind, StreamName, keep_latest
from memind_domain.run.state import Run
from memind_schemas.codec import encode
from memind_schemas.results import ConflictsStored, PrivateReport, ReportStored, ResultEvent
from memind_schemas.runs import RunResult

_MAX_CONFLICT_BYTES = 256 * 1024
"""A result must fit in one reply, with a report that may have filled a whole request."""

KIND = StreamKind[ResultEvent, ResultEvent]("result", keep_latest)
"""Each of these streams has one event, so recording it loads nothing, and a result loads only what it shows."""


def report_stream(job_id: str, attempt: int) -> StreamName[ResultEvent, ResultEvent]:
    return KIND.stream_of(f"{job_id}/{attempt}")


def conflicts_stream(job_id: str) -> StreamName[ResultEvent, ResultEvent]:
    return KIND.stream_of(f"{job_id}/conflicts")


def store_conflicts(paths: tuple[str, ...]) -> ConflictsStored:
    totals = accumulate(len(encode(path)) for path in paths)
    return ConflictsStored(paths[: sum(total <= _MAX_CONFLICT_BYTES for total in totals)])


def all_streams(stream: Stream[Job]) -> list[str]:
    """Every result stream that the job has."""
    return _streams(stream, stream.state.reported_attempts)


def shown_streams(stream: Stream[Job]) -> list[str]:
    """The streams that `with_private_parts` needs."""
    report = stream.state.report
    return _streams(stream, (report.attempt,) if report else ())


def public_result(stream: Stream[Run], job: Job | None, position: int) -> RunResult:
    run = stream.state
    result = RunResult(stream.key, run.status, run.reason, run.native_may_run, position)
    if job is None:
        return result
    return replace(
        result,
        attempt=job.report.attempt if job.report else None,
        files_changed_count=job.report.files_changed_count if job.report else 0,
        checks=job.report.checks if job.report else (),
        usage=job.usage,
        attempt_usage=job.attempt_usage,
        committed=job.commit is not None,
        applied=job.commit is not None and job.commit.applied,
    )


def with_private_parts(result: RunResult, names: list[str], streams: Mapping[str, Stream[Any]]) -> RunResult:
    """Add what the named streams hold. One that has been erased meanwhile adds nothing."""
    for name in names:
        match streams[name].state:
            case ReportStored(private=PrivateReport() as report):
                result = replace(result, summary=report.summary, files_changed=report.files_changed)
            case ConflictsStored(private=tuple() as paths):
                result = replace(result, conflicts=paths)
    return result


def _streams(stream: Stream[Job], attempts: tuple[int, ...]) -> list[str]:
    names: list[str] = [report_stream(stream.key, attempt) for attempt in attempts]
    commit = stream.state.commit
    return [*names, conflicts_stream(stream.key)] if commit and commit.conflict_count else names
