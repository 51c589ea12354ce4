"""Finds plans. What a plan is for is private, so it is in no read model, and is read from the log."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any, cast

from msgspec.structs import replace

from memind_domain.log.fold import fold_all
from memind_domain.log.stream import has_state
from memind_domain.plan import state as plans
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.runtime import process
from memind_orchestrator.store import plan_search, reading
from memind_schemas.fields import MAX_POSITION
from memind_schemas.plan.search import (
    PROGRESS_GROUPS,
    Brief,
    FindPlanBriefs,
    FindPlans,
    FoundPlan,
    FoundPlans,
    Progress,
)

_SEARCH_SECONDS = 1.0
_BATCH = 100
_REQUEST_LENGTH = 300


async def find(query: FindPlans, context: QueryContext) -> FoundPlans:
    found = await _candidates(query, query.after, query.limit + 1, query.text or "", context)
    shown = list(found)[: query.limit]
    return FoundPlans(
        [found[each] for each in shown], next_cursor=shown[-1] if len(found) > len(shown) else None
    )


async def find_briefs(query: FindPlanBriefs, context: QueryContext) -> FoundPlans:
    deadline, after = time.monotonic() + _SEARCH_SECONDS, query.after
    matches: list[FoundPlan] = []
    while batch := await _candidates(query, after, _BATCH if query.text else query.limit + 1, "", context):
        briefs = await _small_briefs((each.plan.plan_id for each in batch.values()), context)
        for created, found in batch.items():
            if len(matches) == query.limit or (after != query.after and time.monotonic() > deadline):
                return FoundPlans(matches, next_cursor=after)
            after, plan_id = created, found.plan.plan_id
            brief = briefs.get(plan_id) or await _large_brief(plan_id, context)
            if brief and _matches(query.text or "", plan_id, brief):
                matches.append(replace(found, brief=_shortened(brief)))
    return FoundPlans(matches, next_cursor=None)


async def _candidates(
    query: FindPlans, after: int | None, limit: int, id_text: str, context: QueryContext
) -> dict[int, FoundPlan]:
    wanted = (
        PROGRESS_GROUPS.get(query.progress, (cast("Progress", query.progress),)) if query.progress else ()
    )
    async with context.database.connection() as db:
        return await plan_search.find(
            db, process.now(), after or MAX_POSITION, limit, wanted, query.plan_id, id_text
        )


async def _small_briefs(plan_ids: Iterable[str], context: QueryContext) -> dict[str, Brief]:
    async with context.database.connection() as db:
        names = list(map(plans.stream_of, plan_ids))
        rows = await reading.small_histories(db, names, context.position, private=True)
    return await asyncio.to_thread(_briefs, [row for row in rows if row["body"] is not None])


async def _large_brief(plan_id: str, context: QueryContext) -> Brief | None:
    """None if the plan has just been deleted, or is newer than the position being read."""
    async with context.database.connection() as db:
        rows = await reading.history_rows(db, [plans.stream_of(plan_id)], context.position, private=True)
    return (await asyncio.to_thread(_briefs, rows)).get(plan_id)


def _briefs(rows: list[Any]) -> dict[str, Brief]:
    streams = fold_all(reading.decode(rows)).values()
    return {each.key: _brief(each.state) for each in streams if has_state(each, plans.Plan)}


def _brief(plan: plans.Plan) -> Brief:
    content = plan.frozen.content if plan.frozen else plans.content_at(plan, {})[0]
    return Brief(content.graph.target, content.provenance.request)


def _matches(text: str, plan_id: str, brief: Brief) -> bool:
    fields = plan_id, brief.target.tenant_id, brief.target.workspace, brief.request or ""
    return any(text.casefold() in field.casefold() for field in fields)


def _shortened(brief: Brief) -> Brief:
    if brief.request and len(brief.request) > _REQUEST_LENGTH:
        return replace(brief, request=brief.request[:_REQUEST_LENGTH] + "…")
    return brief


QUERY_HANDLERS: QueryHandlers = {FindPlans: find, FindPlanBriefs: find_briefs}
