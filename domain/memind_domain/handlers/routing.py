"""Deciding the commands that change routing."""

from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.routing import state as routing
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
    """The engine's first command: it puts its settings in the log, where audit and Portal can see them."""

    gates: GatesConfigured


def set_routing(request: SetRouting, uow: UnitOfWork) -> RoutingSnapshot:
    return _apply(routing.set_routing(uow.routing, request), uow)


def roll_back(request: RollBackRouting, uow: UnitOfWork) -> RoutingSnapshot:
    return _apply(routing.roll_back(uow.routing, request), uow)


def stop(request: StopExecution, uow: UnitOfWork) -> RoutingSnapshot:
    return _apply(routing.stop(uow.routing, request.cancel_running), uow)


def configure_gates(request: ConfigureGates, uow: UnitOfWork) -> RoutingSnapshot:
    return _apply([] if request.gates == uow.routing.gates else [request.gates], uow)


def _apply(events: list[RoutingEvent], uow: UnitOfWork) -> RoutingSnapshot:
    return routing.snapshot(uow.record(routing.STREAM, *events) if events else uow.find(routing.STREAM))


HANDLERS: Handlers = {
    SetRouting: Handler(set_routing),
    RollBackRouting: Handler(roll_back),
    StopExecution: Handler(stop),
    ConfigureGates: Handler(configure_gates),
}
