"""Deciding the commands that change routing."""

from memind_domain import routing
from memind_domain.deciders.decider import Decider, Deciders
from memind_domain.turn import Turn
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


def set_routing(request: SetRouting, turn: Turn) -> RoutingSnapshot:
    return _apply(routing.set_routing(turn.routing, request), turn)


def roll_back(request: RollBackRouting, turn: Turn) -> RoutingSnapshot:
    return _apply(routing.roll_back(turn.routing, request), turn)


def stop(request: StopExecution, turn: Turn) -> RoutingSnapshot:
    return _apply(routing.stop(turn.routing, request.cancel_running), turn)


def configure_gates(request: ConfigureGates, turn: Turn) -> RoutingSnapshot:
    return _apply([] if request.gates == turn.routing.gates else [request.gates], turn)


def _apply(events: list[RoutingEvent], turn: Turn) -> RoutingSnapshot:
    return routing.snapshot(turn.record(routing.STREAM, *events) if events else turn.find(routing.STREAM))


DECIDERS: Deciders = {
    SetRouting: Decider(set_routing),
    RollBackRouting: Decider(roll_back),
    StopExecution: Decider(stop),
    ConfigureGates: Decider(configure_gates),
}
