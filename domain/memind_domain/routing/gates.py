"""The gates that an active run must pass to reach a worker.

These rules exist only here. The engine applies them to each run, and `gate_status` applies them for the status.
"""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple, get_args

from memind_domain.canary.guard import Guards
from memind_domain.routing.decide import select
from memind_domain.routing.fleet import WorkerRegistry
from memind_domain.routing.state import Routing
from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.execution import Authorization, Execution, Gate
from memind_schemas.plan.steps import STEP_PREFIXES
from memind_schemas.runs import PLAN_RUN
from memind_schemas.workspaces import match

RATE_WINDOW = timedelta(minutes=1)

PLAN_EXECUTOR = "plan"
"""The name in `EXECUTORS` that enables plan runs. Workers offer the executors of a plan's steps, not this one."""

GUARD_IS_BEHIND = (
    "the guard's evidence is behind the log; handoff resumes when the shadow projector catches up"
)


class GateInput(NamedTuple):
    """The properties of a run that the gates check."""

    workflow: str
    executor: str
    tenant_id: str
    user_id: str
    workspace: str


class AdmissionLoad(NamedTuple):
    """The counts of runs that the admission limits apply to."""

    active: int
    active_for_subject: int
    in_last_minute: int


class AdmissionCounters:
    """Counts active runs, in total and per subject, and the runs admitted in the last minute."""

    def __init__(self) -> None:
        self._active = 0
        self._by_subject: Counter[tuple[str, str]] = Counter()
        self._recent: deque[datetime] = deque()

    def count_active(self, run: GateInput, change: int) -> None:
        subject = run.tenant_id, run.user_id
        self._active += change
        self._by_subject[subject] += change
        if not self._by_subject[subject]:
            del self._by_subject[subject]

    def add_admission(self, time: datetime) -> None:
        self._recent.append(time)

    def load(self, run: GateInput, now: datetime) -> AdmissionLoad:
        if self._recent and (ahead := self._recent[-1] - now) > timedelta():
            # The clock went back. Date the admissions that now lie in the future as if the last had just happened.
            self._recent = deque(sorted(time - ahead if time > now else time for time in self._recent))
        while self._recent and self._recent[0] <= now - RATE_WINDOW:
            self._recent.popleft()
        return AdmissionLoad(self._active, self._by_subject[run.tenant_id, run.user_id], len(self._recent))


class ClosedGate(NamedTuple):
    """One reason why a gate stops a run. A gate may have several."""

    gate: Gate
    explanation: str
    """For the run's caller: why this run was stopped, and how to open the gate."""
    summary: str = ""
    """What the status says instead when this stops every run. Empty if the explanation serves for both."""
    temporary: bool = False
    """Whether it clears by itself as the load drops."""


ClosedGates = Iterator[ClosedGate]


def closed_by_config(routing: Routing, run: GateInput) -> ClosedGates:
    """Check routing and the gate settings. These gates must stay open until the run's job starts."""
    config, settings = routing.config, routing.gates
    if settings.kill_switch:
        yield ClosedGate("kill_switch", f"{SETTING_PREFIX}KILL_SWITCH is on")
    if routing.is_restoring:
        yield ClosedGate("kill_switch", "the log was restored; see `memind-orchestrator doubts`")
    elif config.stopped:
        yield ClosedGate("kill_switch", "an emergency stop is in force; set routing to end it")
    if run.workflow != PLAN_RUN:  # a plan run needs an approval instead of routing
        if config.mode not in ("canary", "active"):
            yield ClosedGate(
                "routing",
                f"the mode is {config.mode}; only canary and active hand work over",
                f"the mode is {config.mode}",
            )
        elif not (selection := select(config, run.workflow, run.user_id)).selected:
            yield ClosedGate(
                "routing",
                f"routing does not select this task: {selection.reason}",
                "the canary selects no allowed user"
                if selection.reason == "canary_not_selected"
                else "no workflow is allowlisted",
            )
    if not config.execution_enabled:
        yield ClosedGate(
            "admin_switch", "executionEnabled is off in routing", "execution is disabled in routing"
        )
    if not settings.execution_enabled:
        yield ClosedGate("orchestrator_gate", "execution is off in the gates; run `gates set --execution`")
    yield from closed_by_executor(routing, run.executor)
    if not allows(settings.allowed_tenants, run.tenant_id):
        yield _not_listed("admission", "the tenant is not allowed", "tenant")
    if not allows(routing.allowed_users, run.user_id):
        yield _not_listed("admission", "the user is not allowed", "user")
    if not match(settings.allowed_workspaces, run.workspace):
        yield _not_listed("admission", f'workspace "{run.workspace}" is not allowed', "workspace")


def closed_by_executor(routing: Routing, executor: str) -> ClosedGates:
    """Check the allowlist of executors. A plan run needs `plan`, and the executor of each of its agent nodes."""
    if not allows(routing.gates.executors, executor):
        yield _not_listed("adapter", f'executor "{executor}" is not enabled', "executor")


def closed_by_guard(guards: Guards, run: GateInput) -> ClosedGates:
    """Check the executor's guard, which must also stay open until the job starts. It never stops a plan run."""
    if run.workflow == PLAN_RUN:
        return
    if guards.is_behind:
        yield ClosedGate("adapter", GUARD_IS_BEHIND)
    if guards.is_tripped(run.executor):
        yield ClosedGate(
            "adapter",
            f'the guard closed executor "{run.executor}", which did worse than Native; '
            f"an admin can run `canary reopen {run.executor}`",
        )


def closed_by_request(execution: Execution) -> ClosedGates:
    """Check the gates whose state Portal sends in the request."""
    if not execution.portal_gate_open:
        yield ClosedGate("portal_gate", "the request says that Portal's handoff gate is closed")
    yield from closed_by_authorization(execution.authorization)


def closed_by_authorization(authorization: Authorization) -> ClosedGates:
    if not authorization.granted:
        yield ClosedGate("authorization", "the request says that authorization was not granted")


def closed_by_workers(
    workers: WorkerRegistry, executors: Iterable[str], workspace: str, now: datetime
) -> ClosedGates:
    """Check that each executor has a worker, and the workspace one storage. This happens when the run arrives."""
    for executor in executors:
        if not workers.offers(executor, workspace, now):
            yield ClosedGate(
                "worker_health",
                f'no healthy worker offers "{executor}" in workspace "{workspace}"',
                "no healthy worker offers an enabled executor in an allowed workspace",
            )
    if conflict := workers.storage_conflict(workspace, now):
        yield ClosedGate("worker_health", f"{conflict.explanation}; give each storage its own alias")


def closed_by_capacity(routing: Routing, run: GateInput, load: AdmissionLoad) -> ClosedGates:
    """Check the admission limits. This happens only once, when the run arrives."""
    limits = (
        (load.active, routing.gates.max_active_jobs, "max-active-jobs"),
        (load.active_for_subject, routing.gates.max_active_jobs_per_subject, "max-active-jobs-per-subject"),
        (load.in_last_minute, routing.gates.max_jobs_per_minute, "max-jobs-per-minute"),
    )
    for used, limit, name in limits:
        if used >= limit:
            yield ClosedGate(
                "admission",
                f"the limit of {limit} is reached; raise it with `gates set --{name}`",
                f"a limit is {'reached' if limit else 0}; raise it with `gates set --{name}`",
                temporary=limit > 0,
            )


def is_adapter(executor: str) -> bool:
    """Whether the name could be an adapter's, and is not one of those that plans keep for their other steps."""
    return executor != PLAN_EXECUTOR and not executor.startswith(STEP_PREFIXES)


def allows(allowlist: Collection[str], name: str) -> bool:
    return "*" in allowlist or name in allowlist


def gate_names(closed: Iterable[ClosedGate]) -> tuple[Gate, ...]:
    """The name of each closed gate once, in the order of `Gate`."""
    return tuple(sorted({each.gate for each in closed}, key=get_args(Gate).index))


def _not_listed(gate: Gate, problem: str, kind: str) -> ClosedGate:
    remedy = f"run `gates set --add-{kind}`"
    return ClosedGate(gate, f"{problem}; {remedy}", f"no {kind} is allowed; {remedy}")
