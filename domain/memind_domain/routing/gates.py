"""The gates between an active run and a worker. Each rule names a closed gate, and says how to open it."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, get_args

from memind_domain.routing.state import Routing, select
from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.execution import Authorization, Execution, Gate
from memind_schemas.runs import PLAN_RUN

PLAN_EXECUTOR = "plan"
"""What the adapter gate calls every step of a plan."""

ClosedGates = Iterator[tuple[Gate, str]]


class GateInput(NamedTuple):
    """What the gates look at."""

    workflow: str
    executor: str
    tenant_id: str
    user_id: str
    workspace: str


class AdmissionLoad(NamedTuple):
    active: int
    active_for_subject: int
    in_last_minute: int


def closed_by_config(routing: Routing, task: GateInput) -> ClosedGates:
    """The gates that must stay open until a job starts. Closing one declines the runs that still wait."""
    config, settings = routing.config, routing.gates
    if settings.kill_switch:
        yield "kill_switch", f"{SETTING_PREFIX}KILL_SWITCH is on"
    if config.stopped:
        yield "kill_switch", "an emergency stop is in force; set routing to end it"
    if task.workflow != PLAN_RUN:  # a plan's approval stands in for routing
        if config.mode not in ("canary", "active"):
            yield "routing", f"the mode is {config.mode}; only canary and active hand work over"
        elif not (selection := select(config, task.workflow, task.user_id)).selected:
            yield "routing", f"routing does not select this task: {selection.reason}"
    if not config.execution_enabled:
        yield "admin_switch", "executionEnabled is off in routing"
    if not settings.execution_enabled:
        yield "orchestrator_gate", f"{SETTING_PREFIX}EXECUTION_ENABLED is off"
    if not _admits(settings.executors, task.executor):
        yield "adapter", f'executor "{task.executor}" is not enabled; add it to {SETTING_PREFIX}EXECUTORS'
    if not _admits(settings.allowed_tenants, task.tenant_id):
        yield "admission", f"the tenant is not allowed; add it to {SETTING_PREFIX}ALLOWED_TENANTS"
    if not _admits(routing.allowed_users, task.user_id):
        yield "admission", f"the user is not allowed; add them to {SETTING_PREFIX}ALLOWED_USERS"
    if not _admits(settings.allowed_workspaces, task.workspace):
        yield (
            "admission",
            f'workspace "{task.workspace}" is not allowed; add it to {SETTING_PREFIX}ALLOWED_WORKSPACES',
        )


def closed_by_request(execution: Execution) -> ClosedGates:
    """The gates that Portal answers for."""
    if not execution.portal_gate_open:
        yield "portal_gate", "the request says that Portal's handoff gate is closed"
    yield from closed_by_authorization(execution.authorization)


def closed_by_authorization(authorization: Authorization) -> ClosedGates:
    if not authorization.granted:
        yield "authorization", "the request says that authorization was not granted"


def closed_by_capacity(
    routing: Routing, task: GateInput, load: AdmissionLoad, unserved: Iterable[str]
) -> ClosedGates:
    """The gates that are judged once, as a run arrives."""
    for executor in unserved:
        yield "worker_health", f'no healthy worker offers "{executor}" in workspace "{task.workspace}"'
    limits = (
        (load.active, routing.gates.max_active_jobs, "MAX_ACTIVE_JOBS"),
        (load.active_for_subject, routing.gates.max_active_jobs_per_subject, "MAX_ACTIVE_JOBS_PER_SUBJECT"),
        (load.in_last_minute, routing.gates.max_jobs_per_minute, "MAX_JOBS_PER_MINUTE"),
    )
    for used, limit, name in limits:
        if used >= limit:
            yield "admission", f"{SETTING_PREFIX}{name} ({limit}) is reached"


def gate_names(closed: Collection[tuple[Gate, str]]) -> tuple[Gate, ...]:
    """Each closed gate once, in the contract's order."""
    return tuple(sorted({gate for gate, _ in closed}, key=get_args(Gate).index))


def _admits(allowlist: Collection[str], name: str) -> bool:
    return "*" in allowlist or name in allowlist
