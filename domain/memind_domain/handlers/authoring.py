"""Handlers for the commands that write and read plans.

These handlers are slow, so they run off the writer's loop under optimistic concurrency.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict, replace

from memind_domain.handlers.optimistic import OptimisticUnitOfWork
from memind_domain.log.stream import Stream
from memind_domain.plan import catalogue, origins, review, state
from memind_domain.plan import decide as plan_rules
from memind_domain.plan.execution import state as execution
from memind_domain.plan.execution.state import Execution
from memind_domain.plan.freeze.validation import Validation, validate_plan
from memind_domain.plan.state import Plan
from memind_domain.plan.views import documents, paging
from memind_domain.plan.views.diff import diff
from memind_domain.plan.views.prose import lines
from memind_schemas.base import Record, Request
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.plan import replies, requests
from memind_schemas.plan.catalogue import CatalogueSnapshot, GetCatalogue, UpdateCatalogue
from memind_schemas.plan.events import Origin, PlanEvent
from memind_schemas.plan.issues import PlanRefusal

_MAX_DOCUMENT_BYTES = 960 * 1024
"""The limit for the catalogue and a frozen plan. Each must fit in one reply, even after a review is added."""


def update_catalogue(request: UpdateCatalogue, uow: OptimisticUnitOfWork) -> CatalogueSnapshot:
    events = catalogue.update(uow.catalogue, request, uow.checks)
    snapshot = catalogue.snapshot(uow.record(catalogue.STREAM, *events))
    _check_fits(snapshot, "the catalogue would be", "remove the tools and templates that are not used")
    return snapshot


def create(request: requests.CreatePlan, uow: OptimisticUnitOfWork) -> replies.CreatedPlan:
    return _create(request.plan_id, origins.origin_of_request(request, uow.actor, uow.now), uow)


def instantiate(request: requests.InstantiatePlan, uow: OptimisticUnitOfWork) -> replies.CreatedPlan:
    origin = origins.origin_of_template(request, uow.catalogue, uow.actor, uow.now)
    return _create(request.plan_id, origin, uow)


def clone(request: requests.ClonePlan, uow: OptimisticUnitOfWork) -> replies.CreatedPlan:
    found = state.unless_deleted(uow.find(state.stream_of(request.parent_id)))
    parent = found.state if found else None
    plan_run = _find_execution(parent, uow) if parent else None
    completed = execution.completed_nodes(plan_run) if plan_run else ()
    return _create(request.plan_id, origins.origin_of_clone(request, parent, uow.catalogue, completed), uow)


def edit(request: requests.EditPlan, uow: OptimisticUnitOfWork) -> replies.Excerpt:
    events = plan_rules.edit(uow.plan(request.plan_id).state, request, uow.actor, uow.now)
    edited = _record(request.plan_id, events, uow).state
    return documents.excerpt_of_edits(validate_plan(edited, uow.catalogue, uow.checks), request.edits)


def freeze(request: requests.FreezePlan, uow: OptimisticUnitOfWork) -> replies.CheckedPlan:
    plan, validation = uow.plan(request.plan_id).state, _validate(request.plan_id, uow)
    if events := plan_rules.freeze(plan, request, validation):
        document = documents.document(plan, validation, "operator")
        _check_fits(document, "what its reviewer reads would be", "split the plan, or shorten its arguments")
    return _checked(_record(request.plan_id, events, uow), validation)


def validate(request: requests.ValidatePlan, uow: OptimisticUnitOfWork) -> replies.CheckedPlan:
    return _checked(uow.plan(request.plan_id), _validate(request.plan_id, uow))


def get(request: requests.GetPlan, uow: OptimisticUnitOfWork) -> replies.PlanDocument:
    validation = _validate(request.plan_id, uow, request.revision)
    return documents.document(uow.plan(request.plan_id).state, validation, request.audience)


def status(request: requests.GetPlanStatus, uow: OptimisticUnitOfWork) -> replies.PlanStatus:
    stream = uow.plan(request.plan_id)
    plan, plan_run = stream.state, _find_execution(stream.state, uow)
    return replies.PlanStatus(
        **asdict(state.snapshot(stream)),
        execution=execution.snapshot(plan_run, uow.position) if plan_run else None,
        run_deleted=plan.run_id is not None and plan_run is None,
        changed_tools=tuple(
            catalogue.changed_tools(plan.frozen.content, uow.catalogue) if plan.frozen else ()
        ),
        cannot_approve=_cannot_approve(plan, uow),
    )


def _cannot_approve(plan: Plan, uow: OptimisticUnitOfWork) -> str | None:
    try:
        review.check_approvable(plan, uow.actor, uow.catalogue, uow.review_policy, uow.now)
    except Refusal as refusal:
        return refusal.message
    return None


def reviews(request: requests.ListPlanReviews, uow: OptimisticUnitOfWork) -> replies.ReviewPage:
    return paging.reviews(uow.plan(request.plan_id).state, uow.catalogue, request.after)


def results(request: requests.ListPlanResults, uow: OptimisticUnitOfWork) -> replies.ResultPage:
    return paging.results(_existing_execution(request.plan_id, uow), request.after)


def history(request: requests.GetPlanHistory, uow: OptimisticUnitOfWork) -> replies.HistoryPage:
    plan_run = _existing_execution(request.plan_id, uow)
    return paging.history(lines(_validate(request.plan_id, uow), request.audience, plan_run), request.after)


def handle(request: Request, uow: OptimisticUnitOfWork) -> Record:
    """Run the request's handler, and refuse a reply that is too large to send."""
    reply = OPTIMISTIC_HANDLERS[type(request)](request, uow)
    _check_fits(reply, "the reply would be", "read or edit fewer nodes at a time", replies.MAX_REPLY_BYTES)
    return reply


def _check_fits(reply: Record, what: str, remedy: str, limit: int = _MAX_DOCUMENT_BYTES) -> None:
    if (size := len(encode(reply))) > limit:
        raise Refusal("too_large", f"{what} {size} bytes, over the limit of {limit}; {remedy}")


def _create(plan_id: str, origin: Origin, uow: OptimisticUnitOfWork) -> replies.CreatedPlan:
    found = state.unless_deleted(uow.find(state.stream_of(plan_id)))
    events = plan_rules.create(found.state if found else None, plan_id, replace(origin, created_by=uow.actor))
    return replies.CreatedPlan(**asdict(state.snapshot(_record(plan_id, events, uow))), created=bool(events))


def _record(plan_id: str, events: list[PlanEvent], uow: OptimisticUnitOfWork) -> Stream[Plan]:
    return state.existing(uow.record(state.stream_of(plan_id), *events))


def _validate(plan_id: str, uow: OptimisticUnitOfWork, revision: int | None = None) -> Validation:
    return validate_plan(uow.plan(plan_id).state, uow.catalogue, uow.checks, revision)


def _checked(stream: Stream[Plan], validation: Validation) -> replies.CheckedPlan:
    return replies.CheckedPlan(**asdict(state.snapshot(stream)), issues=validation.issues)


def _find_execution(plan: Plan, uow: OptimisticUnitOfWork) -> Execution | None:
    stream = uow.find(execution.stream_of(plan.run_id)) if plan.run_id else None
    return stream.state if stream and isinstance(stream.state, Execution) else None


def _existing_execution(plan_id: str, uow: OptimisticUnitOfWork) -> Execution:
    if plan_run := _find_execution(uow.plan(plan_id).state, uow):
        return plan_run
    raise PlanRefusal("run_not_found", "the plan has not run, or its run was deleted")


OPTIMISTIC_HANDLERS: dict[type, Callable[[Any, OptimisticUnitOfWork], Record]] = {
    UpdateCatalogue: update_catalogue,
    GetCatalogue: lambda _, uow: catalogue.snapshot(uow.find_permanent(catalogue.STREAM)),
    requests.CreatePlan: create,
    requests.InstantiatePlan: instantiate,
    requests.ClonePlan: clone,
    requests.EditPlan: edit,
    requests.FreezePlan: freeze,
    requests.ValidatePlan: validate,
    requests.GetPlan: get,
    requests.GetPlanStatus: status,
    requests.ListPlanReviews: reviews,
    requests.ListPlanResults: results,
    requests.GetPlanHistory: history,
    requests.OutlinePlan: lambda request, uow: documents.outline(_validate(request.plan_id, uow)),
    requests.ReadPlan: lambda request, uow: documents.excerpt_by_name(
        _validate(request.plan_id, uow), request.name
    ),
    requests.ListPlanOps: lambda request, uow: paging.ops(uow.plan(request.plan_id).state, request.after),
    requests.DiffPlan: lambda request, uow: diff(
        uow.plan(request.plan_id).state, request.from_revision, request.to_revision
    ),
}
