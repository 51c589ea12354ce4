"""The queries that only the console has. They take a JSON body, so that no URL holds a user's id."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from memind_domain import routing
from memind_domain.canary import guard
from memind_domain.log.fold import fold_all
from memind_domain.rollout import state as rollouts
from memind_domain.routing import effects
from memind_orchestrator.api.queries import audit, events, status
from memind_orchestrator.api.queries.context import QueryContext
from memind_orchestrator.reports import canary
from memind_orchestrator.store import reading
from memind_orchestrator.wording.events import summarize
from memind_schemas.audit import Replay, ReplayRun
from memind_schemas.base import Record, Request
from memind_schemas.errors import Refusal
from memind_schemas.fields import MAX_POSITION, Count
from memind_schemas.pages import EventPage, PageQuery
from memind_schemas.roles import Role
from memind_schemas.routing import RoutingSnapshot, SetRouting


class GetRoutingVersion(Request):
    version: Count


class RoutingPreview(Record):
    """What `routing.set` would do."""

    effect: str
    begins_handoff: bool
    pauses_rollout: bool
    objection: str | None


class SummarizedReplay(Record):
    replay: Replay
    summaries: list[str]
    """One for each event of its timeline."""


async def routing_version(query: GetRoutingVersion, context: QueryContext) -> RoutingSnapshot:
    """Routing as a rollback to this version would find it."""
    async with context.database.connection() as db:
        through = await reading.routing_position(db, query.version)
        history = await reading.histories(db, [routing.STREAM], through, private=True)
    found = routing.snapshot(fold_all(history).get(routing.STREAM))
    if found.version != query.version:
        raise Refusal("not_found", f"routing has no version {query.version}")
    return found


async def preview_routing(request: SetRouting, context: QueryContext) -> RoutingPreview:
    async with context.database.connection() as db:
        current, _ = await status.current_routing(db)
        streams = fold_all(await reading.histories(db, [rollouts.STREAM], MAX_POSITION))
    old, new = current.config, routing.config_of(request)
    try:
        found = await canary.verdict(context.database)
        verdict, explanation = found.verdict, found.explanation
    except Refusal as refusal:
        verdict, explanation = "inconclusive", refusal.message
    return RoutingPreview(
        effect=effects.describe(new, current.gates.kill_switch),
        begins_handoff=routing.allows_handoff(new) and not routing.allows_handoff(old),
        pauses_rollout=rollouts.snapshot(streams.get(rollouts.STREAM)).state == "running",
        objection=effects.objection(old, new, verdict, explanation),
    )


async def guard_events(query: PageQuery, context: QueryContext) -> EventPage:
    return await events.page(context, guard.STREAM, query)


async def summarize_run(query: ReplayRun, context: QueryContext) -> SummarizedReplay:
    replay = await audit.replay(query, context)
    return SummarizedReplay(replay, list(map(summarize, replay.timeline)))


class ConsoleQuery(NamedTuple):
    request: type[Request]
    role: Role
    answer: Callable[[Any, QueryContext], Awaitable[Record]]


QUERIES = {
    "GetRoutingVersion": ConsoleQuery(GetRoutingVersion, "service", routing_version),
    "PreviewRouting": ConsoleQuery(SetRouting, "admin", preview_routing),
    "SummarizeRun": ConsoleQuery(ReplayRun, "auditor", summarize_run),
    "ListGuardEvents": ConsoleQuery(PageQuery, "auditor", guard_events),
}
