"""Replays a run: finds the streams that make up its history, and folds them up to any position or time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from memind_domain import job, routing, run
from memind_domain.evidence import streams as evidence
from memind_domain.log import chain
from memind_domain.log.fold import fold_all
from memind_domain.plan import state as plans
from memind_domain.plan.execution import state as execution
from memind_domain.scheduling import hold
from memind_schemas.audit import HandoffExplanation, RawRow, Replay, TimelineEvent
from memind_schemas.codec import decoder
from memind_schemas.erasure import Erased
from memind_schemas.errors import Refusal
from memind_schemas.jobs import JobLeased
from memind_schemas.plan.events import PlanApproved
from memind_schemas.plan.execution import ExecutionStarted, StepDispatched
from memind_schemas.routing import ExecutionStopped, RestoreDetected, RestoreFinished, RoutingSet
from memind_schemas.runs import Gating, PlanBuilt, PlanTerms, RunValidated
from memind_schemas.stored import RecordedEvent, decode_event

_REFERRING_TYPES = frozenset({RunValidated.TYPE, StepDispatched.TYPE, JobLeased.TYPE, Erased.TYPE})


def streams_of_run(run_id: str) -> set[str]:
    """Return the streams whose names derive from the run id. They can be found even after the run is erased."""
    (preview_id, _), (job_id, _) = job.preview_job(run_id), job.id_and_key(run_id, job.EXECUTOR_SUFFIX)
    return {
        run.stream_of(run_id),
        evidence.handoff_stream(run_id),
        run.admission_stream(run_id),
        execution.stream_of(run_id),
        job.stream_of(preview_id),
        job.stream_of(job_id),
    }


def streams_referenced_by(rows: Iterable[RawRow]) -> set[str]:
    """Return the plan, step and hold streams that a run's events refer to.

    The jobs that produced its inputs are left out, because they may belong to other users.
    """
    named: set[str] = set()
    for recorded in _decode(row for row in rows if row.type in _REFERRING_TYPES):
        match recorded.event:
            case RunValidated(plan=PlanTerms(plan_id=plan_id)) | Erased(facts={"planId": plan_id}):
                named.add(plans.stream_of(plan_id))
            case StepDispatched(job_id=job_id):
                named.add(job.stream_of(job_id))
            case JobLeased(attempt=attempt):
                named.add(hold.stream_of(recorded.stream.partition("/")[2], attempt))
    return named


def routing_position(rows: Iterable[RawRow]) -> int:
    """Return the position of the routing under which the run's gates were checked, or 0 if they never were."""
    gate_result = _gate_result(_decode(row for row in rows if row.type == PlanBuilt.TYPE))
    return gate_result[1].routing_position if gate_result else 0


def replay(
    run_id: str, rows: Sequence[RawRow], at: int | None = None, time: datetime | None = None
) -> Replay:
    """Rebuild a run as of position `at` or `time`. `rows` are the run's and routing's, in log order."""
    own = [row for row in rows if row.stream != routing.STREAM]
    tombstones = _decode(row for row in own if (row.stream, row.type) == (run.stream_of(run_id), Erased.TYPE))
    if time is not None:
        own = [row for row in own if chain.from_epoch_ms(row.time_ms) <= time]
    if at is not None:
        own = [row for row in own if row.position <= at]
    events = _decode(own)
    _check_no_gaps(events)
    streams = {name: stream for name, stream in fold_all(events).items() if type(stream.state) is not Erased}
    run_stream, execution_stream = (
        streams.get(run.stream_of(run_id)),
        streams.get(execution.stream_of(run_id)),
    )
    timeline = map(_timeline_event, own)
    return Replay(
        run_id=run_id,
        position=own[-1].position if own else 0,
        timeline=list(_with_steps(timeline, execution_stream.state) if execution_stream else timeline),
        handoff=_handoff(events, rows),
        run=run.snapshot(run_stream) if run_stream else None,
        jobs=[job.snapshot(stream) for name, stream in streams.items() if name.startswith(job.KIND.prefix)],
        erased=next((each.event for each in tombstones if isinstance(each.event, Erased)), None),
        execution=execution.snapshot(execution_stream.state, execution_stream.position)
        if execution_stream
        else None,
        approval=_approval(own),
    )


def _check_no_gaps(events: Iterable[RecordedEvent]) -> None:
    """Refuse a stream with missing events, because folding the rest would give a state that never existed."""
    seen: Counter[str] = Counter()
    for recorded in events:
        seen[recorded.stream] += 1
        if recorded.sequence != seen[recorded.stream] and type(recorded.event) is not Erased:
            raise Refusal(
                "internal_error",
                f"events of this run before position {recorded.position} are missing; "
                "use an export that has them, or run `audit verify`",
            )


def _approval(rows: Iterable[RawRow]) -> TimelineEvent | None:
    """Return the approval that the plan ran under: the last one before its execution started."""
    approval = None
    for row in rows:
        if row.type == PlanApproved.TYPE:
            approval = _timeline_event(row)
        elif row.type == ExecutionStarted.TYPE:
            return approval
    return None


def _decode(rows: Iterable[RawRow]) -> list[RecordedEvent]:
    return [
        RecordedEvent(
            row.position,
            row.stream,
            row.sequence,
            chain.from_epoch_ms(row.time_ms),
            decode_event(row.type, row.version, body),
        )
        for row in rows
        if (body := row.body) is not None
    ]


def _timeline_event(row: RawRow) -> TimelineEvent:
    data = None if row.body is None else decoder(dict[str, Any]).decode(row.body)
    return TimelineEvent(
        row.position, chain.from_epoch_ms(row.time_ms), row.stream, row.type, row.actor, data, row.erased_by
    )


def _with_steps(timeline: Iterable[TimelineEvent], state: execution.Execution) -> Iterator[TimelineEvent]:
    """Name the step of each event that is about a frame, or about a frame's job."""
    frames: dict[str, int] = {
        job.stream_of(job.step_id(state.run_id, number, attempt)): number
        for number, frame in state.frames.items()
        for attempt in range(1, frame.attempt + 1)
    }
    for event in timeline:
        number = frames.get(event.stream, (event.data or {}).get("frame", -1))
        yield replace(event, step=state.frames[number].name) if number in state.frames else event


def _gate_result(events: Iterable[RecordedEvent]) -> tuple[PlanBuilt, Gating] | None:
    for recorded in events:
        if isinstance(built := recorded.event, PlanBuilt) and isinstance(built.gating, Gating):
            return built, built.gating
    return None


def _handoff(events: Iterable[RecordedEvent], rows: Iterable[RawRow]) -> HandoffExplanation | None:
    if (gate_result := _gate_result(events)) is None:
        return None
    built, gating = gate_result
    in_force: dict[str, RawRow] = {}
    for row in rows:
        if row.stream == routing.STREAM and row.position <= gating.routing_position:
            in_force[row.type] = row
            if row.type == RoutingSet.TYPE:
                for ended in (ExecutionStopped, RestoreDetected, RestoreFinished):
                    in_force.pop(ended.TYPE, None)
    return HandoffExplanation(built.decision, gating, list(map(_timeline_event, sorted(in_force.values()))))
