"""Whether the work that routing hands over can run: the gates, the workers and their workspaces."""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import msgspec

from memind_orchestrator.client import Client
from memind_orchestrator.doctor.findings import TIMEOUT_SECONDS, Finding
from memind_schemas.errors import SETTING_PREFIX, Refusal, SetupError
from memind_schemas.pages import MAX_PAGE_SIZE
from memind_schemas.reads import GET_STATUS
from memind_schemas.routing import GatesConfigured
from memind_schemas.status import GetStatus, RoutingSummary, Status
from memind_schemas.workers import Fleet

_OPENED_BY_SETTINGS = ("orchestrator_gate", "adapter", "admission")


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
    yield _judge_gates(status, settings)
    for finding in _judge_workers(status.routing, settings, status.fleet):
        yield finding


async def _settings(client: Client) -> GatesConfigured:
    """The leading engine's settings, which need not be this machine's."""
    settings, after = GatesConfigured(), None
    while True:
        page = await client.routing_events(after=after, limit=MAX_PAGE_SIZE)
        for event in page.events:
            if event.type == GatesConfigured.TYPE:
                settings = msgspec.convert(event.data, GatesConfigured)
        if (after := page.next_cursor) is None:
            return settings


def _hands_over(routing: RoutingSummary) -> bool:
    return routing.mode in ("canary", "active") and routing.execution_enabled


def _judge_gates(status: Status, settings: GatesConfigured) -> Finding:
    routing = status.routing
    if routing.kill_switch:
        remedy = f"when it is safe, restart the engine without {SETTING_PREFIX}KILL_SWITCH"
        return Finding("gates", "warning", "the kill switch forces Native", remedy)
    if routing.stopped:
        return Finding(
            "gates", "warning", "an emergency stop is in force", "when it is safe, set routing again"
        )
    if not _hands_over(routing):
        return Finding("gates", "ok", f"routing is {routing.mode}, and hands nothing over")
    closed = [each for each in status.gates if each.gate in _OPENED_BY_SETTINGS and each.state == "closed"]
    if causes := "; ".join(each.detail for each in closed):
        detail = f"routing is {routing.mode}, but the engine declines every run: {causes}"
        if len(closed) == 1 and 0 < settings.max_active_jobs <= sum(status.jobs.values()):
            return Finding("gates", "warning", detail, "wait for jobs to end, or raise the limit")
        return Finding("gates", "failed", detail, "change those settings, and restart the engine")
    return Finding("gates", "ok", f"routing is {routing.mode}, and open to {', '.join(settings.executors)}")


def _judge_workers(routing: RoutingSummary, settings: GatesConfigured, fleet: Fleet) -> Iterator[Finding]:
    healthy = [worker for worker in fleet.workers if worker.healthy and worker.executors]
    served = {executor for worker in healthy for executor in worker.executors}
    unserved = [name for name in settings.executors if not (served if name == "*" else name in served)]
    if unserved and _hands_over(routing):
        detail = f"no healthy worker runs {', '.join(unserved).replace('*', 'any executor')}"
        yield Finding(
            "workers", "failed", detail, "start `memind-orchestrator worker` with that adapter enabled"
        )
    else:
        yield Finding("workers", "ok", f"{len(healthy)} healthy")
    for hold in fleet.held_workspaces:
        detail = f"{hold.workspace} is held: the agent of job {hold.job_id} may still be at work"
        yield Finding(
            "workspaces", "warning", detail, "stop it, then run `memind-orchestrator workers release`"
        )
