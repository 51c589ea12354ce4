"""Checks that runs can execute: the gates as the status reports them, the workers, and held workspaces."""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import msgspec

from memind_domain.routing.gate_status import enabled_without_worker
from memind_orchestrator.client import Client
from memind_orchestrator.doctor.findings import TIMEOUT_SECONDS, Finding
from memind_schemas.errors import SETTING_PREFIX, Refusal, SetupError
from memind_schemas.pages import MAX_PAGE_SIZE
from memind_schemas.reads import GET_STATUS
from memind_schemas.routing import GatesConfigured
from memind_schemas.status import GetStatus, Status

_SET_BY_ROUTING = ("routing", "admin_switch")


async def check_execution(data_dir: Path | None) -> AsyncIterator[Finding]:
    try:
        async with Client.from_env(data_dir=data_dir, timeout=TIMEOUT_SECONDS) as client:
            status, settings = await client.read(GET_STATUS, GetStatus()), await _settings(client)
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
    yield _check_gates(status, settings)
    for finding in _check_workers(status, settings):
        yield finding


async def _settings(client: Client) -> GatesConfigured:
    """The leading engine's settings, as it recorded them in the log. This machine's may differ."""
    settings, after = GatesConfigured(), None
    while True:
        page = await client.routing_events(after=after, limit=MAX_PAGE_SIZE)
        for event in page.events:
            if event.type == GatesConfigured.TYPE:
                settings = msgspec.convert(event.data, GatesConfigured)
        if (after := page.next_cursor) is None:
            return settings


def _takes_runs(status: Status) -> bool:
    """Whether routing is set to let runs through. Only then is another closed gate a fault."""
    return not any(each.gate in _SET_BY_ROUTING and each.state == "closed" for each in status.gates)


def _check_gates(status: Status, settings: GatesConfigured) -> Finding:
    routing = status.routing
    if routing.kill_switch:
        remedy = f"when it is safe, restart the engine without {SETTING_PREFIX}KILL_SWITCH"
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
        return Finding("gates", "failed", detail, "change those settings, and restart the engine")
    return Finding("gates", "ok", f"routing is {routing.mode}, and open to {', '.join(settings.executors)}")


def _check_workers(status: Status, settings: GatesConfigured) -> Iterator[Finding]:
    healthy = [worker for worker in status.fleet.workers if worker.healthy and worker.executors]
    if _takes_runs(status) and (missing := enabled_without_worker(settings, healthy)):
        detail = f"no healthy worker runs {', '.join(missing).replace('*', 'any executor')}"
        remedy = "start `memind-orchestrator worker` with that executor and an allowed workspace"
        yield Finding("workers", "failed", detail, remedy)
    else:
        yield Finding("workers", "ok", f"{len(healthy)} healthy")
    for conflict in status.fleet.storage_conflicts:
        remedy = "point those workers at the same folder, or give each folder its own alias"
        yield Finding("workspaces", "failed", conflict.explanation, remedy)
    for hold in status.fleet.held_workspaces:
        detail = f"{hold.workspace} is held: the agent of job {hold.job_id} may still be running"
        yield Finding(
            "workspaces", "warning", detail, "stop it, then run `memind-orchestrator workers release`"
        )
