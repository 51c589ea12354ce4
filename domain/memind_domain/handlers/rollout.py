"""Handlers for the commands that move a rollout."""

from memind_domain import routing
from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.rollout import decide, state
from memind_schemas.base import Request
from memind_schemas.rollout import (
    AbortRollout,
    PauseRollout,
    ResumeRollout,
    RolloutSnapshot,
    StartRollout,
    StepEvidence,
)


class AdvanceRollout(Request):
    """Internal command: move the rollout on if this evidence, which was read off the writer's loop, allows."""

    evidence: StepEvidence


def start(request: StartRollout, uow: UnitOfWork) -> RolloutSnapshot:
    return _record(decide.start(_rollout(uow), uow.routing, uow.guards.tripped, request), uow)


def advance(request: AdvanceRollout, uow: UnitOfWork) -> RolloutSnapshot:
    return _record(
        decide.advance(_rollout(uow), uow.routing, uow.guards.tripped, request.evidence, uow.now), uow
    )


def pause(request: PauseRollout, uow: UnitOfWork) -> RolloutSnapshot:
    rollout = decide.unfinished(decide.named(_rollout(uow), request.number))
    return _record(decide.pause(rollout, uow.routing, "admin", request.reason), uow)


def resume(request: ResumeRollout, uow: UnitOfWork) -> RolloutSnapshot:
    rollout = decide.unfinished(decide.named(_rollout(uow), request.number))
    return _record(decide.resume(rollout, uow.routing, uow.guards.tripped, request.reason), uow)


def abort(request: AbortRollout, uow: UnitOfWork) -> RolloutSnapshot:
    return _record(
        decide.abort(decide.named(_rollout(uow), request.number), uow.routing, request.reason), uow
    )


def pause_if_interrupted(uow: UnitOfWork) -> None:
    """Call this after changing routing or tripping a guard, so that the pause is in the same commit."""
    stream = uow.find_open(state.STREAM)
    if stream and (cause := decide.interruption(stream.state, uow.routing, uow.guards.tripped)):
        _record(decide.pause(stream.state, uow.routing, cause), uow)


def _rollout(uow: UnitOfWork) -> state.Rollout | None:
    stream = uow.find_permanent(state.STREAM)
    return stream.state if stream else None


def _record(move: decide.Move, uow: UnitOfWork) -> RolloutSnapshot:
    if move.routing:
        uow.record(routing.STREAM, *move.routing)
    if move.rollout:
        uow.record(state.STREAM, *move.rollout)
    return state.snapshot(uow.find_permanent(state.STREAM))


HANDLERS: Handlers = {
    StartRollout: Handler(start),
    AdvanceRollout: Handler(advance),
    PauseRollout: Handler(pause),
    ResumeRollout: Handler(resume),
    AbortRollout: Handler(abort),
}
