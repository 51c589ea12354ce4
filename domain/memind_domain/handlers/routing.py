"""Handlers for the commands that change routing."""

from memind_domain import routing
from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_schemas.base import Request
from memind_schemas.routing import (
    GatesConfigured,
    RollBackRouting,
    RoutingEvent,
    RoutingSnapshot,
    SetRouting,
    StopExecution,
)


class ConfigureGates(Request):
    """Internal command, sent at takeover: record the engine's gate settings, so audit and Portal see them."""

    gates: GatesConfigured


class ReinstateRouting(Request):
    """Internal command: a rollback, with the version that it names, which was read off the writer's loop."""

    rollback: RollBackRouting
    earlier: routing.Routing


def set_routing(request: SetRouting, uow: UnitOfWork) -> RoutingSnapshot:
    return _record(routing.set_routing(uow.routing, request), uow)


def roll_back(request: ReinstateRouting, uow: UnitOfWork) -> RoutingSnapshot:
    return _record(routing.roll_back(uow.routing, request.rollback, request.earlier), uow)


def stop(request: StopExecution, uow: UnitOfWork) -> RoutingSnapshot:
    return _record(routing.stop(uow.routing, request.cancel_running), uow)


def configure_gates(request: ConfigureGates, uow: UnitOfWork) -> RoutingSnapshot:
    return _record(routing.configure_gates(uow.routing, request.gates), uow)


def _record(events: list[RoutingEvent], uow: UnitOfWork) -> RoutingSnapshot:
    return routing.snapshot(
        uow.record(routing.STREAM, *events) if events else uow.find_permanent(routing.STREAM)
    )


HANDLERS: Handlers = {
    SetRouting: Handler(set_routing),
    ReinstateRouting: Handler(roll_back),
    StopExecution: Handler(stop),
    ConfigureGates: Handler(configure_gates),
}
