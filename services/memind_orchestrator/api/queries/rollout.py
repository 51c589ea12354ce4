"""Reads of the rollout. Its stream is short, so it is folded from the log."""

from memind_domain.log.fold import fold_all
from memind_domain.rollout import decide, state
from memind_orchestrator.api.queries import events, status
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.reports import canary
from memind_orchestrator.runtime.process import now
from memind_orchestrator.store import reading
from memind_schemas.fields import MAX_POSITION
from memind_schemas.pages import EventPage
from memind_schemas.rollout import GetRolloutStatus, ListRolloutEvents, RolloutStatus


async def rollout_status(query: GetRolloutStatus, context: QueryContext) -> RolloutStatus:
    async with context.database.connection() as db:
        streams = fold_all(await reading.histories(db, [state.STREAM], MAX_POSITION))
        rules, _ = await status.current_routing(db)
        guards = await status.current_guards(db)
    current = state.snapshot(streams.get(state.STREAM))
    if current.state == "paused":
        return RolloutStatus(current, None, tuple(decide.obstacles_to_resuming(rules, guards.tripped)))
    if current.state != "running":
        return RolloutStatus(current, None, ())
    evidence = await canary.step_evidence(context.database)
    waiting_for = tuple(decide.waiting_for(streams[state.STREAM].state, rules, evidence, now()))
    is_of_this_step = evidence.routing_version == current.routing_version
    return RolloutStatus(current, evidence if is_of_this_step else None, waiting_for)


async def rollout_events(query: ListRolloutEvents, context: QueryContext) -> EventPage:
    return await events.page(context, state.STREAM, query)


QUERY_HANDLERS: QueryHandlers = {GetRolloutStatus: rollout_status, ListRolloutEvents: rollout_events}
