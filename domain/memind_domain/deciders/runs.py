"""From a command to its events and its reply."""

from msgspec.structs import asdict

from memind_domain import job, run, validation
from memind_domain.deciders.decider import Decider, Deciders
from memind_domain.run import Run
from memind_domain.stream import Stream
from memind_domain.world import Turn
from memind_schemas.errors import Refusal
from memind_schemas.runs import (
    CancelRun,
    PlanBuilt,
    ResumeRun,
    RunFinalized,
    RunSnapshot,
    StartedRun,
    StartRun,
)
from memind_schemas.validation import ObserveValidation


def start(request: StartRun, turn: Turn) -> StartedRun:
    name = run.stream_of(request.run_id)
    validated = run.validate(request)
    if stream := turn.find(name):
        run.check_repeat(stream.state, validated)
        return StartedRun(**asdict(run.snapshot(stream)), created=False)

    job_id, blocked = job.preview(request.run_id)
    turn.record(name, validated)
    turn.begin(job.stream_of(job_id), blocked)
    stream = turn.record(name, PlanBuilt(run.OBSERVE_ONLY, job_id), RunFinalized("succeeded"))
    return StartedRun(**asdict(run.snapshot(stream)), created=True)


def observe_validation(request: ObserveValidation, turn: Turn) -> RunSnapshot:
    events = run.observe(_existing_run(request.run_id, turn).state, validation.judge(request))
    return run.snapshot(turn.record(run.stream_of(request.run_id), *events))


def _existing_run(run_id: str, turn: Turn) -> Stream[Run]:
    if stream := turn.find(run.stream_of(run_id)):
        return stream
    raise Refusal("not_found", "runId: no run has this id")


def _as_it_is(request: CancelRun, turn: Turn) -> RunSnapshot:
    return run.snapshot(_existing_run(request.run_id, turn))


def _its_run(request: StartRun | CancelRun | ResumeRun | ObserveValidation) -> list[str]:
    return [run.stream_of(request.run_id)]


DECIDERS: Deciders = {
    StartRun: Decider(start, _its_run),
    ObserveValidation: Decider(observe_validation, _its_run),
    CancelRun: Decider(_as_it_is, _its_run),
    ResumeRun: Decider(_as_it_is, _its_run),
}
