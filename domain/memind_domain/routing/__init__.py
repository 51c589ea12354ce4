"""Routing: the versioned configuration that selects the tasks that the orchestrator takes from Native.

`state` folds its events, `decide` has its rules, and `gates` has the checks that a run must pass to execute.
`gate_settings` has the rules by which the gates' allowlists and limits change.
"""

from memind_domain.routing.decide import (
    Selection,
    allows_handoff,
    bucket,
    dry_run_decision,
    is_shadowed,
    nominate,
    records_decision,
    roll_back,
    select,
    set_routing,
    stop,
    unlist,
)
from memind_domain.routing.state import (
    KIND,
    STREAM,
    Routing,
    RoutingConfig,
    config_of,
    evolve,
    snapshot,
    state_of,
)

__all__ = [
    "KIND",
    "STREAM",
    "Routing",
    "RoutingConfig",
    "Selection",
    "allows_handoff",
    "bucket",
    "config_of",
    "dry_run_decision",
    "evolve",
    "is_shadowed",
    "nominate",
    "records_decision",
    "roll_back",
    "select",
    "set_routing",
    "snapshot",
    "state_of",
    "stop",
    "unlist",
]
