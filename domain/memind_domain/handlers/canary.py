"""Handlers for the guard, and for the verdict's checkpoints."""

from memind_domain.canary import guard
from memind_domain.canary.streams import checkpoint_stream
from memind_domain.handlers import rollout
from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_schemas.base import Record, Request
from memind_schemas.canary import CanaryCheckpointed, Guard, GuardTripped, ReopenGuard


class TripGuard(Request):
    """Internal command: close handoff to an executor whose verdict, read off the writer's loop, is `worse`."""

    finding: GuardTripped


class RecordGuardLag(Request):
    """Internal command: close handoff while the guard's evidence is behind the log, or end that."""

    is_behind: bool


class SaveCheckpoint(Request):
    """Internal command: record the verdict's evidence, before retention erases the events that it came from."""

    checkpoint: CanaryCheckpointed


def trip(request: TripGuard, uow: UnitOfWork) -> Guard:
    if events := guard.trip(uow.guards, request.finding):
        uow.record(guard.STREAM, *events)
        rollout.pause_if_interrupted(uow)
    return uow.guards.of(request.finding.executor)


def record_lag(request: RecordGuardLag, uow: UnitOfWork) -> Record:
    if events := guard.record_lag(uow.guards, request.is_behind):
        uow.record(guard.STREAM, *events)
    return Record()


def reopen(request: ReopenGuard, uow: UnitOfWork) -> Guard:
    if events := guard.reopen(uow.guards, request):
        uow.record(guard.STREAM, *events)
    return uow.guards.of(request.executor)


def save_checkpoint(request: SaveCheckpoint, uow: UnitOfWork) -> Record:
    name = checkpoint_stream(request.checkpoint.through)
    if uow.find(name) is None:
        uow.record(name, request.checkpoint)
    return Record()


HANDLERS: Handlers = {
    TripGuard: Handler(trip),
    RecordGuardLag: Handler(record_lag),
    ReopenGuard: Handler(reopen),
    SaveCheckpoint: Handler(save_checkpoint),
}
