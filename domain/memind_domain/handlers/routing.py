"""Handlers for the commands that change routing and the gate settings."""

from memind_domain import routing
from memind_domain.handlers import rollout
from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.routing import gate_settings
from memind_schemas.base import Record, Request
from memind_schemas.gates import GatesSnapshot, SetGates
from memind_schemas.routing import (
    RollBackRouting,
    RoutingEvent,
    RoutingSnapshot,
    SetRouting,
    StopExecution,
)


class FollowEngines(Request):
    """Internal command, sent at takeover and whenever an engine starts or stops: these are the engines now."""

    engines: tuple[gate_settings.RegisteredEngine, ...]


class ReinstateRouting(Request):
    """Internal command: a rollback, with the version that it names, which was read off the writer's loop."""

    rollback: RollBackRouting
    earlier: routing.Routing


class UnlistUser(Request):
    """Internal command: remove a user who is being erased from the allowlists in force."""

    user_id: str


def set_routing(request: SetRouting, uow: UnitOfWork) -> RoutingSnapshot:
    return _record(routing.set_routing(uow.routing, request), uow)


def roll_back(request: ReinstateRouting, uow: UnitOfWork) -> RoutingSnapshot:
    return _record(routing.roll_back(uow.routing, request.rollback, request.earlier), uow)


def stop(request: StopExecution, uow: UnitOfWork) -> RoutingSnapshot:
    return _record(routing.stop(uow.routing, request.cancel_running, request.reason), uow)


def unlist(request: UnlistUser, uow: UnitOfWork) -> RoutingSnapshot:
    return _record(routing.unlist(uow.routing, request.user_id, "a user was erased"), uow)


def set_gates(request: SetGates, uow: UnitOfWork) -> GatesSnapshot:
    if events := gate_settings.set_gates(uow.routing.gates, request, uow.engine.engines):
        uow.record(routing.STREAM, *events)
    return gate_settings.snapshot(uow.routing.gates)


def follow_engines(request: FollowEngines, uow: UnitOfWork) -> Record:
    if events := gate_settings.follow_engines(uow.routing.gates, request.engines):
        uow.record(routing.STREAM, *events)
    uow.engine.engines = request.engines  # liveness, which is not an event
    return Record()


def _record(events: list[RoutingEvent], uow: UnitOfWork) -> RoutingSnapshot:
    if events:
        uow.record(routing.STREAM, *events)
        rollout.pause_if_interrupted(uow)
    return routing.snapshot(uow.find_permanent(routing.STREAM))


HANDLERS: Handlers = {
    SetRouting: Handler(set_routing),
    ReinstateRouting: Handler(roll_back),
    StopExecution: Handler(stop),
    UnlistUser: Handler(unlist),
    SetGates: Handler(set_gates),
    FollowEngines: Handler(follow_engines),
}
