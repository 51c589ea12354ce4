"""The gates with no run in hand: which of them would let some run through, and which none."""

from collections.abc import Collection

from memind_domain.routing.state import Routing, RoutingConfig
from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.execution import Gate
from memind_schemas.status import GateStatus
from memind_schemas.workers import WorkerStatus


def gate_statuses(routing: Routing, workers: Collection[WorkerStatus], active_jobs: int) -> list[GateStatus]:
    """In the contract's order."""
    config, settings = routing.config, routing.gates
    return [
        _judged(
            "kill_switch",
            "not engaged",
            (settings.kill_switch, f"{SETTING_PREFIX}KILL_SWITCH is on"),
            (config.stopped, "an emergency stop is in force"),
        ),
        _routing(config),
        _judged(
            "admin_switch",
            "execution is enabled in routing",
            (not config.execution_enabled, "execution is disabled in routing"),
        ),
        GateStatus("portal_gate", "per_run", "Portal says so in each request"),
        _judged(
            "orchestrator_gate",
            "the engine allows execution",
            (not settings.execution_enabled, f"{SETTING_PREFIX}EXECUTION_ENABLED is off"),
        ),
        _judged(
            "adapter",
            "any executor" if "*" in settings.executors else ", ".join(settings.executors),
            (not settings.executors, f"{SETTING_PREFIX}EXECUTORS is empty"),
        ),
        _workers(workers, settings.executors),
        GateStatus("authorization", "per_run", "Portal grants it in each request"),
        _judged(
            "admission",
            f"{active_jobs} of {settings.max_active_jobs} places are taken",
            (not settings.allowed_tenants, f"{SETTING_PREFIX}ALLOWED_TENANTS is empty"),
            (not routing.allowed_users, f"{SETTING_PREFIX}ALLOWED_USERS is empty"),
            (not settings.allowed_workspaces, f"{SETTING_PREFIX}ALLOWED_WORKSPACES is empty"),
            (active_jobs >= settings.max_active_jobs, f"{SETTING_PREFIX}MAX_ACTIVE_JOBS is reached"),
            (not settings.max_active_jobs_per_subject, f"{SETTING_PREFIX}MAX_ACTIVE_JOBS_PER_SUBJECT is 0"),
            (not settings.max_jobs_per_minute, f"{SETTING_PREFIX}MAX_JOBS_PER_MINUTE is 0"),
        ),
    ]


def _routing(config: RoutingConfig) -> GateStatus:
    canary = config.mode == "canary"
    return _judged(
        "routing",
        f"{config.rollout_percent}% of users, and {len(config.users)} by name" if canary else "every user",
        (config.mode in ("off", "shadow"), f"the mode is {config.mode}"),
        (not config.workflows, "no workflow is allowlisted"),
        (canary and not config.rollout_percent and not config.users, "the canary selects nobody"),
    )


def _workers(workers: Collection[WorkerStatus], enabled: Collection[str]) -> GateStatus:
    offered = {executor for worker in workers if worker.healthy for executor in worker.executors}
    usable = offered if "*" in enabled else offered.intersection(enabled)
    return _judged(
        "worker_health",
        f"healthy workers offer {', '.join(sorted(usable))}",
        (not usable, "no healthy worker offers an enabled executor"),
    )


def _judged(gate: Gate, if_open: str, *obstacles: tuple[bool, str]) -> GateStatus:
    if causes := [cause for stands, cause in obstacles if stands]:
        return GateStatus(gate, "closed", "; ".join(causes))
    return GateStatus(gate, "open", if_open)
