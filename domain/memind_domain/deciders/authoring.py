"""Deciding the commands that write and read plans. They validate, digest and render, so each has a desk."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict

from memind_domain.desk import Desk
from memind_domain.plan import authoring, catalogue, lifecycle, state
from memind_domain.plan.execution import state as execution
from memind_domain.plan.execution.state import Execution
from memind_domain.plan.freeze.inspection import Inspection, inspect
from memind_domain.plan.state import Plan
from memind_domain.plan.views import paging, reading
from memind_domain.plan.views.diff import diff
from memind_domain.plan.views.prose import lines
from memind_domain.stream import Stream
from memind_schemas.base import Record, Request
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.plan import replies, requests
from memind_schemas.plan.catalogue import CatalogueSnapshot, GetCatalogue, UpdateCatalogue
from memind_schemas.plan.events import Origin, PlanEvent
from memind_schemas.plan.issues import PlanRefusal

_MAX_KEPT_BYTES = 960 * 1024
"""For what must be readable whole ever after, when a reviewer's remarks have been added to it."""


def update_catalogue(request: UpdateCatalogue, desk: Desk) -> CatalogueSnapshot:
    events = catalogue.update(desk.catalogue, request, desk.checks)
    snapshot = catalogue.snapshot(desk.record(catalogue.STREAM, *events))
    _check_fits(snapshot, "the catalogue would be", "remove the tools and templates that are not used")
    return snapshot


def create(request: requests.CreatePlan, desk: Desk) -> replies.CreatedPlan:
    return _create(request.plan_id, authoring.origin_of_request(request, desk.actor, desk.now), desk)


def instantiate(request: requests.InstantiatePlan, desk: Desk) -> replies.CreatedPlan:
    origin = authoring.origin_of_template(request, desk.catalogue, desk.actor, desk.now)
    return _create(request.plan_id, origin, desk)


def clone(request: requests.ClonePlan, desk: Desk) -> replies.CreatedPlan:
    found = state.present(desk.find(state.stream_of(request.parent_id)))
    parent = found.state if found else None
    its_run = _run_of(parent, desk) if parent else None
    completed = execution.completed_nodes(its_run) if its_run else ()
    return _create(
        request.plan_id, authoring.origin_of_clone(request, parent, desk.catalogue, completed), desk
    )


def edit(request: requests.EditPlan, desk: Desk) -> replies.Excerpt:
    events = authoring.edit(desk.plan(request.plan_id).state, request, desk.actor, desk.now)
    edited = _apply(request.plan_id, events, desk).state
    return reading.touched(inspect(edited, desk.catalogue, desk.checks), request.edits)


def freeze(request: requests.FreezePlan, desk: Desk) -> replies.CheckedPlan:
    plan, inspection = desk.plan(request.plan_id).state, _inspect(request.plan_id, desk)
    if events := lifecycle.freeze(plan, request, inspection):
        document = reading.document(plan, inspection, "operator")
        _check_fits(document, "what its reviewer reads would be", "split the plan, or shorten its arguments")
    return _checked(_apply(request.plan_id, events, desk), inspection)


def validate(request: requests.ValidatePlan, desk: Desk) -> replies.CheckedPlan:
    return _checked(desk.plan(request.plan_id), _inspect(request.plan_id, desk))


def get(request: requests.GetPlan, desk: Desk) -> replies.PlanDocument:
    inspection = _inspect(request.plan_id, desk, request.revision)
    return reading.document(desk.plan(request.plan_id).state, inspection, request.audience)


def status(request: requests.GetPlanStatus, desk: Desk) -> replies.PlanStatus:
    stream = desk.plan(request.plan_id)
    its_run = _run_of(stream.state, desk)
    progress = execution.snapshot(its_run, desk.position) if its_run else None
    return replies.PlanStatus(**asdict(state.snapshot(stream)), execution=progress)


def results(request: requests.ListPlanResults, desk: Desk) -> replies.ResultPage:
    return paging.results(_existing_run(request.plan_id, desk), request.after)


def history(request: requests.GetPlanHistory, desk: Desk) -> replies.HistoryPage:
    its_run = _existing_run(request.plan_id, desk)
    return paging.history(lines(_inspect(request.plan_id, desk), request.audience, its_run), request.after)


def decide(request: Request, desk: Desk) -> Record:
    reply = AT_A_DESK[type(request)](request, desk)
    _check_fits(reply, "the reply would be", "read or edit fewer nodes at a time", replies.MAX_REPLY_BYTES)
    return reply


def _check_fits(reply: Record, what: str, remedy: str, limit: int = _MAX_KEPT_BYTES) -> None:
    if (size := len(encode(reply))) > limit:
        raise Refusal("too_large", f"{what} {size} bytes, over the limit of {limit}; {remedy}")


def _create(plan_id: str, origin: Origin, desk: Desk) -> replies.CreatedPlan:
    found = state.present(desk.find(state.stream_of(plan_id)))
    events = authoring.create(found.state if found else None, plan_id, origin)
    return replies.CreatedPlan(**asdict(state.snapshot(_apply(plan_id, events, desk))), created=bool(events))


def _apply(plan_id: str, events: list[PlanEvent], desk: Desk) -> Stream[Plan]:
    return state.existing(desk.record(state.stream_of(plan_id), *events))


def _inspect(plan_id: str, desk: Desk, revision: int | None = None) -> Inspection:
    return inspect(desk.plan(plan_id).state, desk.catalogue, desk.checks, revision)


def _checked(stream: Stream[Plan], inspection: Inspection) -> replies.CheckedPlan:
    return replies.CheckedPlan(**asdict(state.snapshot(stream)), issues=inspection.issues)


def _run_of(plan: Plan, desk: Desk) -> Execution | None:
    stream = desk.find(execution.stream_of(plan.run_id)) if plan.run_id else None
    return stream.state if stream and isinstance(stream.state, Execution) else None


def _existing_run(plan_id: str, desk: Desk) -> Execution:
    if its_run := _run_of(desk.plan(plan_id).state, desk):
        return its_run
    raise PlanRefusal("run_not_found", "the plan has not run, or its run was deleted")


AT_A_DESK: dict[type, Callable[[Any, Desk], Record]] = {
    UpdateCatalogue: update_catalogue,
    GetCatalogue: lambda _, desk: catalogue.snapshot(desk.find(catalogue.STREAM)),
    requests.CreatePlan: create,
    requests.InstantiatePlan: instantiate,
    requests.ClonePlan: clone,
    requests.EditPlan: edit,
    requests.FreezePlan: freeze,
    requests.ValidatePlan: validate,
    requests.GetPlan: get,
    requests.GetPlanStatus: status,
    requests.ListPlanResults: results,
    requests.GetPlanHistory: history,
    requests.OutlinePlan: lambda request, desk: reading.outline(_inspect(request.plan_id, desk)),
    requests.ReadPlan: lambda request, desk: reading.read(_inspect(request.plan_id, desk), request.name),
    requests.ListPlanOps: lambda request, desk: paging.ops(desk.plan(request.plan_id).state, request.after),
    requests.DiffPlan: lambda request, desk: diff(
        desk.plan(request.plan_id).state, request.from_revision, request.to_revision
    ),
}
