"""Checks that runs can execute: the gates as the status reports them, the engines, the workers, and held workspaces."""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from memind_orchestrator.client import Client
from memind_orchestrator.doctor.findings import TIMEOUT_SECONDS, Finding
from memind_schemas.errors import SETTING_PREFIX, Refusal, SetupError
from memind_schemas.reads import GET_STATUS
from memind_schemas.status import GetStatus, Status

_SET_BY_ROUTING = ("routing", "admin_switch")


async def check_execution(data_dir: Path | None) -> AsyncIterator[Finding]:
    try:
        async with Client.from_env(data_dir=data_dir, timeout=TIMEOUT_SECONDS) as client:
            status = await client.read(GET_STATUS, GetStatus())
    except (Refusal, SetupError) as error:
        if isinstance(error, Refusal) and error.code == "unauthorized":
            yield Finding(
                "gates and workers",
                "failed",
                error.message,
                f"correct {SETTING_PREFIX}TOKEN or the shared token",
            )
        else:
            yield Finding("gates and workers", "skipped", str(error))
        return
    yield _check_gates(status)
    for finding in (*_check_engines(status), *_check_doubts(status), *_check_workers(status)):
        yield finding


def _takes_runs(status: Status) -> bool:
    """Whether routing is set to let runs through. Only then is another closed gate a fault."""
    return not any(each.gate in _SET_BY_ROUTING and each.state == "closed" for each in status.gates)


def _check_gates(status: Status) -> Finding:
    routing = status.routing
    if routing.restoring:
        detail = "the log has gone back, so execution is stopped"
        return Finding("gates", "failed", detail, "see `memind-orchestrator doubts`")
    if routing.kill_switch:
        if holders := ", ".join(each.engine for each in status.engines if each.kill_switch):
            remedy = f"when it is safe, restart {holders} without {SETTING_PREFIX}KILL_SWITCH"
        else:
            remedy = "no running engine has it; when it is safe, run `memind-orchestrator gates set --end-kill-switch`"
        return Finding("gates", "warning", "the kill switch forces Native", remedy)
    if routing.stopped:
        return Finding(
            "gates", "warning", "an emergency stop is in force", "when it is safe, set routing again"
        )
    if not _takes_runs(status):
        return Finding("gates", "ok", f"routing is {routing.mode}, and hands nothing over")
    # Missing workers have a finding of their own.
    if closed := [each for each in status.gates if each.state == "closed" and each.gate != "worker_health"]:
        causes = "; ".join(each.detail for each in closed)
        detail = f"routing is {routing.mode}, but the engine declines every run: {causes}"
        if all(each.temporary for each in closed):
            return Finding("gates", "warning", detail, "wait for the load to drop, or raise the limit")
        return Finding(
            "gates", "failed", detail, "do as each cause says, or use `memind-orchestrator gates set`"
        )
    return Finding("gates", "ok", f"routing is {routing.mode}, and open to {', '.join(status.executors)}")


def _check_engines(status: Status) -> Iterator[Finding]:
    for each in status.disagreements:
        detail = f"they disagree on {each.setting}: {' against '.join(map(', '.join, each.groups))}"
        remedy = "give every engine the same value; `memind-orchestrator gates` shows the one in force"
        yield Finding("engines", "warning", detail, remedy)
    if status.engines and not status.disagreements:
        yield Finding("engines", "ok", f"{len(status.engines)} running, with no disagreement on the gates")


def _check_doubts(status: Status) -> Iterator[Finding]:
    if status.runs_in_doubt:
        detail = f"{status.runs_in_doubt} may have run before the restore"
        yield Finding("runs in doubt", "warning", detail, "decide with `memind-orchestrator doubts resolve`")


def _check_workers(status: Status) -> Iterator[Finding]:
    if _takes_runs(status) and (missing := status.executors_without_worker):
        detail = f"no healthy worker runs {', '.join(missing).replace('*', 'any executor')}"
        remedy = "start `memind-orchestrator worker` with that executor and an allowed workspace"
        yield Finding("workers", "failed", detail, remedy)
    else:
        yield Finding("workers", "ok", f"{status.fleet.healthy_count} healthy")
    for conflict in status.fleet.storage_conflicts:
        remedy = "point those workers at the same folder, or give each folder its own alias"
        yield Finding("workspaces", "failed", conflict.explanation, remedy)
    for hold in status.fleet.held_workspaces:
        detail = f"{hold.workspace} is held: the agent of job {hold.job_id} may still be running"
        yield Finding(
            "workspaces", "warning", detail, "stop it, then run `memind-orchestrator workers release`"
        )
