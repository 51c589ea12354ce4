"""Finds plans by their progress, which joins the read models of plans and runs."""

from collections.abc import Sequence
from datetime import datetime

from memind_projections.projection import Connection
from memind_schemas.codec import decoder
from memind_schemas.plan.replies import PlanSummary
from memind_schemas.plan.search import FoundPlan, Progress

# A run that is not in its read model yet has only just started.
_FIND = """
select created, state, progress from (
    select plans.created, plans.key, plans.state, case
        when runs.key is not null and runs.state is null then 'run_deleted'
        when plans.run_id is not null then coalesce(nullif(runs.status, 'waiting'), 'in_progress')
        when stage = 'reviewable' then 'awaiting_review'
        when stage = 'editable' then case when {review} ->> 'disposition' = 'rejected' then 'rejected' else 'draft' end
        when ({review} ->> 'expiresAt')::timestamptz <= $1 then 'expired'
        else 'approved'
    end as progress
    from memind_orchestrator.plans left join memind_orchestrator.runs on runs.key = plans.run_id
    where plans.state is not null and plans.created < $2 and {id_matches}
) as found
where cardinality($4::text[]) = 0 or progress = any($4)
order by created desc limit $3
"""
_REVIEW = "convert_from(plans.state, 'UTF8')::json -> 'lastReview'"
_WITH_ID = _FIND.format(review=_REVIEW, id_matches="plans.key = $5")
_WITH_TEXT = _FIND.format(review=_REVIEW, id_matches="strpos(lower(plans.key), lower($5)) > 0")


async def find(
    db: Connection,
    now: datetime,
    before: int,
    limit: int,
    progress: Sequence[Progress],
    plan_id: str | None,
    text: str,
) -> dict[int, FoundPlan]:
    """The newest plans that have this id or else have `text` in theirs, by the position of their creation."""
    rows = await db.fetch(_WITH_ID if plan_id else _WITH_TEXT, now, before, limit, progress, plan_id or text)
    return {created: FoundPlan(decoder(PlanSummary).decode(state), found) for created, state, found in rows}
