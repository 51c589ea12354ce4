"""A run's story: which streams tell it, and what they add up to at any point."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from memind_domain import job, run
from memind_domain.evidence import streams as evidence
from memind_domain.log import chain
from memind_domain.log.fold import fold_all
from memind_domain.plan import state as plans
from memind_domain.plan.execution import state as execution
from memind_domain.routing import state as routing
from memind_domain.scheduling import hold
from memind_schemas.audit import HandoffExplanation, Replay, TimelineEvent
from memind_schemas.codec import decoder
from memind_schemas.erasure import Erased
from memind_schemas.errors import Refusal
from memind_schemas.jobs import JobLeased
from memind_schemas.plan.events import PlanApproved
from memind_schemas.plan.execution import ExecutionStarted, StepDispatched
from memind_schemas.routing import ExecutionStopped, RoutingSet
from memind_schemas.runs import Gating, PlanBuilt, PlanTerms, RunValidated
from memind_schemas.stored import RecordedEvent, decode_event

_NAMING = frozenset({RunValidated.TYPE, StepDispatched.TYPE, JobLeased.TYPE, Erased.TYPE})


class RawRow(NamedTuple):
    """A row of the log as it was found, in the database or in an export. Nothing in it is trusted yet."""

    position: int
    stream: str
    sequence: int
    type: str
    version: int
    time_ms: int
    actor: str
    body: bytes | None
    body_digest: bytes | None
    private_digest: bytes | None
    erased_by: int | None
    hash: bytes
    previous: bytes | None
    line: int | None

    @property
    def time(self) -> datetime:
        return chain.from_epoch_ms(self.time_ms)


def streams_of_run(run_id: str) -> set[str]:
    """Those that a run's id alone gives, and so can still be found once their bodies are erased."""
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
    """Its plan, its steps and its holds. Not the jobs that left its inputs: those may be other users'."""
    named = set()
    for recorded in _recorded(row for row in rows if row.type in _NAMING):
        match recorded.event:
            case RunValidated(plan=PlanTerms(plan_id=plan_id)) | Erased(facts={"planId": plan_id}):
                named.add(plans.stream_of(plan_id))
            case StepDispatched(job_id=job_id):
                named.add(job.stream_of(job_id))
            case JobLeased(attempt=attempt):
                named.add(hold.stream_of(recorded.stream.partition("/")[2], attempt))
    return named


def routing_position(rows: Iterable[RawRow]) -> int:
    """How much of routing's stream the story needs. None of it, unless the run was judged at the gates."""
    judged = _judged(_recorded(row for row in rows if row.type == PlanBuilt.TYPE))
    return judged[1].routing_position if judged else 0


def replay(
    run_id: str, rows: Sequence[RawRow], at: int | None = None, time: datetime | None = None
) -> Replay:
    """`rows` are the run's and routing's, in the log's order."""
    own = [row for row in rows if row.stream != routing.STREAM]
    tombstones = _recorded(
        row for row in own if (row.stream, row.type) == (run.stream_of(run_id), Erased.TYPE)
    )
    if time is not None:
        own = [row for row in own if row.time <= time]
    if at is not None:
        own = [row for row in own if row.position <= at]
    events = _recorded(own)
    _check_whole(events)
    streams = {name: stream for name, stream in fold_all(events).items() if type(stream.state) is not Erased}
    its_run, its_steps = streams.get(run.stream_of(run_id)), streams.get(execution.stream_of(run_id))
    return Replay(
        run_id=run_id,
        position=own[-1].position if own else 0,
        timeline=list(map(_moment, own)),
        handoff=_handoff(events, rows),
        run=run.snapshot(its_run) if its_run else None,
        jobs=[job.snapshot(stream) for name, stream in streams.items() if name.startswith("job/")],
        erased=next((each.event for each in tombstones if isinstance(each.event, Erased)), None),
        execution=execution.snapshot(its_steps.state, its_steps.position) if its_steps else None,
        approval=_approval(own),
    )


def _check_whole(events: Iterable[RecordedEvent]) -> None:
    """A fold of part of a stream would be a state that never was."""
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
    """The last before the plan started. An edit drops an approval, so that is the one it ran under."""
    approval = None
    for row in rows:
        if row.type == PlanApproved.TYPE:
            approval = _moment(row)
        elif row.type == ExecutionStarted.TYPE:
            return approval
    return None


def _recorded(rows: Iterable[RawRow]) -> list[RecordedEvent]:
    return [
        RecordedEvent(
            row.position, row.stream, row.sequence, row.time, decode_event(row.type, row.version, body)
        )
        for row in rows
        if (body := row.body) is not None
    ]


def _moment(row: RawRow) -> TimelineEvent:
    data = None if row.body is None else decoder(dict[str, Any]).decode(row.body)
    return TimelineEvent(row.position, row.time, row.stream, row.type, row.actor, data, row.erased_by)


def _judged(events: Iterable[RecordedEvent]) -> tuple[PlanBuilt, Gating] | None:
    for recorded in events:
        if isinstance(built := recorded.event, PlanBuilt) and isinstance(built.gating, Gating):
            return built, built.gating
    return None


def _handoff(events: Iterable[RecordedEvent], rows: Iterable[RawRow]) -> HandoffExplanation | None:
    if (judged := _judged(events)) is None:
        return None
    built, gating = judged
    in_force: dict[str, RawRow] = {}
    for row in rows:
        if row.stream == routing.STREAM and row.position <= gating.routing_position:
            in_force[row.type] = row
            if row.type == RoutingSet.TYPE:
                in_force.pop(ExecutionStopped.TYPE, None)
    return HandoffExplanation(built.decision, gating, list(map(_moment, sorted(in_force.values()))))
