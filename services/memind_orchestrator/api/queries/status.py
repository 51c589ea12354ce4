"""The deployment's status: routing, gates, unfinished work, workers and projector lag."""

from typing import Any

from memind_domain import routing
from memind_domain.canary import guard
from memind_domain.log.fold import fold_all
from memind_domain.routing import Routing, effects, gate_settings, gate_status
from memind_domain.routing.gates import RATE_WINDOW
from memind_orchestrator.api.queries import workers
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.runtime.process import now
from memind_orchestrator.store import checkpoints, engines, lineage, reading, status
from memind_projections.projection import Connection
from memind_projections.registry import PROJECTIONS
from memind_schemas.fields import MAX_POSITION
from memind_schemas.gates import EngineStatus
from memind_schemas.jobs import JobStatus
from memind_schemas.pages import GetFleet
from memind_schemas.runs import RunStatus
from memind_schemas.status import GetStatus, ProjectorStatus, RoutingSummary, Status

_OPEN_RUN_STATUSES: tuple[RunStatus, ...] = ("waiting", "halted")
_OPEN_JOB_STATUSES: tuple[JobStatus, ...] = ("queued", "leased", "running", "retryable")


async def get_status(query: GetStatus, context: QueryContext) -> Status:
    fleet, healthy = await workers.fleet_and_healthy_workers(GetFleet(), context)
    async with context.database.connection() as db:
        rules, summary = await current_routing(db)
        time = now()
        open_runs, admitted = await status.admission_counts(db, time - RATE_WINDOW)
        running = [(engine, seen) for engine, seen in await engines.last_seen(db) if engine.is_running]
        return Status(
            routing=summary,
            gates=gate_status.gate_statuses(
                rules, healthy, open_runs, admitted, time, await current_guards(db)
            ),
            runs=await status.count_by_status(db, "runs", _OPEN_RUN_STATUSES),
            jobs=await status.count_by_status(db, "jobs", _OPEN_JOB_STATUSES),
            fleet=fleet,
            projectors=[await _projector(db, name) for name in PROJECTIONS],
            position=await reading.head_position(db),
            executors=rules.gates.executors,
            executors_without_worker=tuple(gate_status.enabled_without_worker(rules.gates, healthy, time)),
            engines=tuple(EngineStatus(engine.name, engine.kill_switch, seen) for engine, seen in running),
            disagreements=tuple(gate_settings.disagreements(engine for engine, _ in running)),
            runs_in_doubt=await lineage.count_in_doubt(db) if rules.last_restore else 0,
        )


async def current_routing(db: Connection) -> tuple[Routing, RoutingSummary]:
    """The current routing. Each event supersedes all earlier ones of its type, so only the latest are folded."""
    rules, version, revision = Routing(), 0, 0
    for recorded in await status.latest_of_each_type(db, routing.STREAM):
        event: Any = recorded.event
        rules = routing.evolve(rules, event, recorded.time)
        version, revision = getattr(event, "version", version), recorded.sequence
    config = rules.config
    return rules, RoutingSummary(
        version=version,
        mode=config.mode,
        workflow_allowlist=tuple(sorted(config.workflows)),
        user_count=len(config.users),
        rollout_percent=config.rollout_percent,
        execution_enabled=config.execution_enabled,
        stopped=config.stopped,
        kill_switch=rules.gates.kill_switch,
        revision=revision,
        restoring=rules.is_restoring,
        effect=effects.describe(config, rules.gates.kill_switch),
    )


async def current_guards(db: Connection) -> guard.Guards:
    events = await reading.histories(db, [guard.STREAM], MAX_POSITION)
    return guard.state_of(fold_all(events).get(guard.STREAM))


async def _projector(db: Connection, name: str) -> ProjectorStatus:
    checkpoint = await checkpoints.read(db, PROJECTIONS[name]())
    position = checkpoint.folded or 0
    lag = max(checkpoint.head - position, 0)
    age = (now() - await status.recorded_at(db, position + 1)).total_seconds() if lag else 0
    return ProjectorStatus(name, position, lag, max(age, 0))


QUERY_HANDLERS: QueryHandlers = {GetStatus: get_status}
