"""The state of the gates, for the status (and so the console, the doctor and the metrics).

The gates judge a run, and the status has none. So this module builds the run that has the best chance of being
admitted, and applies the engine's rules in `gates` to it. A gate that stops that run is shown as closed.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from functools import cache
from itertools import chain, count
from typing import NamedTuple, get_args

from memind_domain.canary.guard import NO_GUARDS, Guards
from memind_domain.routing import gates
from memind_domain.routing.decide import bucket, select
from memind_domain.routing.fleet import WorkerRegistry, is_healthy
from memind_domain.routing.gates import PLAN_EXECUTOR, AdmissionLoad, ClosedGate, GateInput
from memind_domain.routing.state import Routing
from memind_schemas.execution import Gate
from memind_schemas.plan.steps import STEP_PREFIXES
from memind_schemas.routing import GatesConfigured
from memind_schemas.runs import CODE_RUN, PLAN_RUN
from memind_schemas.status import GateStatus
from memind_schemas.workers import Worker
from memind_schemas.workspaces import match, overlap

_ANY = "*"
"""Stands for a name that nothing constrains. An allowlist admits it only if the list admits every name."""

_PER_RUN: dict[Gate, str] = {
    "portal_gate": "Portal says so in each request",
    "authorization": "Portal grants it in each request",
}


class _Candidate(NamedTuple):
    run: GateInput
    worker_executor: str
    """What a worker must offer: the run's executor or, for a plan run, that of its steps."""


def gate_statuses(
    routing: Routing,
    workers: Collection[Worker],
    active_runs: int,
    admitted_in_last_minute: int,
    now: datetime,
    guards: Guards = NO_GUARDS,
) -> list[GateStatus]:
    """The state of every gate, in the order of `Gate`.

    If any is closed, the engine declines every run that needs a worker. If none is, it admits some run, unless
    that run's user is at the per-subject limit, which is not counted here.
    """
    load = AdmissionLoad(active_runs, 0, admitted_in_last_minute)
    registry = WorkerRegistry(workers)
    healthy = [worker for worker in workers if is_healthy(worker, now)]
    # A workspace with a storage conflict is the best choice only if there is no other.
    offers = _offers(routing.gates, healthy) | _offers(
        routing.gates, healthy, usable=cache(lambda workspace: not registry.storage_conflict(workspace, now))
    )

    def closed_for(candidate: _Candidate) -> list[ClosedGate]:
        run, executor = candidate
        return [
            *gates.closed_by_config(routing, run),
            *gates.closed_by_guard(guards, run),
            *gates.closed_by_workers(registry, [executor], run.workspace, now),
            *gates.closed_by_capacity(routing, run, load),
        ]

    outcomes = [(candidate, closed_for(candidate)) for candidate in _candidates(routing, offers)]
    best, closed = min(outcomes, key=lambda outcome: len(outcome[1]))
    details = _PER_RUN | _open_details(routing, best.run, offers, active_runs)
    exceptions: dict[Gate, str] = {
        each.gate: f"no code run passes, because {each.summary or each.explanation}"
        for _, causes in outcomes
        for each in causes
        if each.gate == "routing"
    }
    if guards.is_behind:
        exceptions["adapter"] = f"no code run passes, because {gates.GUARD_IS_BEHIND}"
    elif guards.tripped:
        exceptions["adapter"] = f"the guard has closed {', '.join(guards.tripped)}"
    if missing := enabled_without_worker(routing.gates, workers, now):
        exceptions["worker_health"] = f"none offers {', '.join(missing)}"

    def status(gate: Gate) -> GateStatus:
        if causes := [each for each in closed if each.gate == gate]:
            detail = "; ".join(each.summary or each.explanation for each in causes)
            return GateStatus(gate, "closed", detail, temporary=all(each.temporary for each in causes))
        if gate in exceptions:
            return GateStatus(gate, "open", f"{details[gate]}; {exceptions[gate]}", partial=True)
        return GateStatus(gate, "per_run" if gate in _PER_RUN else "open", details[gate])

    return [status(gate) for gate in get_args(Gate)]


def enabled_without_worker(
    settings: GatesConfigured, workers: Collection[Worker], now: datetime
) -> list[str]:
    """The enabled executors that no healthy worker offers in an allowed workspace."""
    offers = _offers(settings, [worker for worker in workers if is_healthy(worker, now)])
    return [name for name in settings.executors if not any(_enables([name], executor) for executor in offers)]


def plan_workspaces(settings: GatesConfigured, workers: Iterable[Worker], now: datetime) -> Iterator[str]:
    """The allowed aliases and patterns in which a healthy worker runs a plan's steps, once for each worker."""
    for worker in workers:
        if is_healthy(worker, now) and any(map(_runs_steps, worker.executors)):
            allowed = settings.allowed_workspaces
            yield from allowed if worker.workspaces is None else _covered_by_both(worker.workspaces, allowed)


def plan_adapters(settings: GatesConfigured, workers: Iterable[Worker], now: datetime) -> Iterator[str]:
    """The executors that a plan's agent node could use now."""
    healthy = [worker for worker in workers if is_healthy(worker, now)]
    yield from filter(gates.is_adapter, _offers(settings, healthy))


def _offers(
    settings: GatesConfigured, healthy_workers: Collection[Worker], usable: Callable[[str], bool] = bool
) -> dict[str, str]:
    """Each enabled executor that a worker offers, with an allowed workspace in which it does."""
    # An empty allowlist closes the admission gate. It must not make the workers look missing as well.
    allowed = settings.allowed_workspaces or (_ANY,)
    offers: dict[str, str] = {}
    for worker in healthy_workers:
        served = allowed if worker.workspaces is None else worker.workspaces
        if workspace := next(filter(usable, _covered_by_both(served, allowed)), None):
            offers |= dict.fromkeys(worker.executors, workspace)
    return {name: workspace for name, workspace in offers.items() if _enables(settings.executors, name)}


def _covered_by_both(served: Collection[str], allowed: Collection[str]) -> Iterator[str]:
    """Aliases that both lists cover. A pattern stands for any alias that it matches."""
    yield from (entry for entry in served if match(allowed, entry))
    for pattern in (entry for entry in served if "*" in entry):
        yield from filter(None, (overlap(pattern, entry) for entry in allowed))


def _enables(enabled: Collection[str], executor: str) -> bool:
    return gates.allows(enabled, executor) or (_runs_steps(executor) and gates.allows(enabled, PLAN_EXECUTOR))


def _runs_steps(executor: str) -> bool:
    return executor.startswith(STEP_PREFIXES)


def _candidates(routing: Routing, offers: dict[str, str]) -> Iterator[_Candidate]:
    """Each executor's code run with the best chance and, if plans are in use, the plan run with the best chance."""
    settings = routing.gates
    tenant, workspace = _first(settings.allowed_tenants), _first(settings.allowed_workspaces)
    workflow, user = _best_workflow_and_user(routing)

    offered = [name for name in offers if gates.allows(settings.executors, name)]
    for executor in offered or [_first([name for name in settings.executors if name != PLAN_EXECUTOR])]:
        yield _Candidate(
            GateInput(workflow, executor, tenant, user, offers.get(executor, workspace)), executor
        )

    step_executors = list(filter(_runs_steps, offers))
    if PLAN_EXECUTOR in settings.executors or (step_executors and _ANY in settings.executors):
        executor = _first(step_executors)
        yield _Candidate(
            GateInput(PLAN_RUN, PLAN_EXECUTOR, tenant, user, offers.get(executor, workspace)), executor
        )


def _best_workflow_and_user(routing: Routing) -> tuple[str, str]:
    """A workflow and an allowed user that routing selects. If there is no such pair, any allowed user."""
    config, allowed = routing.config, routing.allowed_users
    workflows = sorted(config.workflows - {PLAN_RUN}) or [CODE_RUN]
    for workflow in workflows:
        users: Iterator[str] = iter(allowed)
        if not allowed or _ANY in allowed:
            in_first_percent = next(user for user in map(str, count()) if bucket(workflow, user) == 0)
            users = chain(config.users, [in_first_percent])
        for user in users:
            if select(config, workflow, user).selected:
                return workflow, user
    return workflows[0], _first(allowed)


def _first(names: Collection[str]) -> str:
    return next(iter(names), _ANY)


def _open_details(
    routing: Routing, best: GateInput, offers: Collection[str], active_runs: int
) -> dict[Gate, str]:
    """What the status says of each gate while it is open."""
    config, settings = routing.config, routing.gates
    if best.workflow == PLAN_RUN:
        selected = "plan runs need an approval instead"
    elif config.mode == "canary":
        selected = f"{config.rollout_percent}% of users, and {len(config.users)} by name"
    else:
        selected = "every user"
    return {
        "kill_switch": "not engaged",
        "routing": selected,
        "admin_switch": "execution is enabled in routing",
        "orchestrator_gate": "the gate settings allow execution",
        "adapter": "any executor" if _ANY in settings.executors else ", ".join(settings.executors),
        "worker_health": f"healthy workers offer {', '.join(sorted(offers))}",
        "admission": f"{active_runs} of {settings.max_active_jobs} places are taken",
    }
