"""The deployment as it stands. Its cost grows with the work in hand, and not with the runs that have ended."""

from typing import Any

from memind_domain.routing import gate_status
from memind_domain.routing import state as routing
from memind_domain.routing.state import Routing
from memind_orchestrator.api.queries import workers
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.runtime.process import now
from memind_orchestrator.store import checkpoints, reading
from memind_projections.projection import Connection
from memind_projections.registry import PROJECTIONS
from memind_schemas.pages import GetFleet
from memind_schemas.status import GetStatus, ProjectorStatus, RoutingSummary, Status

_OPEN_STATES = {"runs": ("waiting", "halted"), "jobs": ("queued", "leased", "running", "retryable")}

_COUNT = """
select wanted, (select count(*) from memind_orchestrator.{table} where status = wanted)
from unnest($1::text[]) as wanted
"""

# Each routing event replaces all that came before it of its own type.
_IN_FORCE = """
select position, stream, sequence, time, type, version, body, private from memind_orchestrator.events
where stream = $1 and sequence = any(array(
    select max(sequence) from memind_orchestrator.events where stream = $1 group by type
))
order by sequence
"""

_TIME = "select time from memind_orchestrator.events where position = $1"


async def get_status(query: GetStatus, source: QueryContext) -> Status:
    fleet = await workers.get_fleet(GetFleet(), source)
    async with source.database.connection() as db:
        rules, summary = await _routing(db)
        runs, jobs = await _counts(db, "runs"), await _counts(db, "jobs")
        return Status(
            routing=summary,
            gates=gate_status.gate_statuses(rules, fleet.workers, sum(runs.values()), 0, now()),
            runs=runs,
            jobs=jobs,
            fleet=fleet,
            projectors=[await _projector(db, name) for name in PROJECTIONS],
            position=await reading.head_position(db),
        )


async def _routing(db: Connection) -> tuple[Routing, RoutingSummary]:
    rules, version, revision = Routing(), 0, 0
    for recorded in reading.decode(await db.fetch(_IN_FORCE, routing.STREAM)):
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
    )


async def _counts(db: Connection, table: str) -> dict[Any, int]:
    return {row[0]: row[1] for row in await db.fetch(_COUNT.format(table=table), _OPEN_STATES[table])}


async def _projector(db: Connection, name: str) -> ProjectorStatus:
    standing = await checkpoints.read(db, PROJECTIONS[name]())
    position = standing.folded or 0
    lag = max(standing.head - position, 0)
    age = (now() - await db.fetchval(_TIME, position + 1)).total_seconds() if lag else 0
    return ProjectorStatus(name, position, lag, max(age, 0))


QUERY_HANDLERS: QueryHandlers = {GetStatus: get_status}
