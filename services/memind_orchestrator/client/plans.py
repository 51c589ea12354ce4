"""Client methods for plans, their review and the catalogue."""

from collections.abc import AsyncIterator
from typing import Unpack

from memind_orchestrator.client.base import BaseClient, PageOptions
from memind_schemas import commands, pages, reads
from memind_schemas.erasure import DeleteReply
from memind_schemas.plan import replies, requests
from memind_schemas.plan.catalogue import CatalogueSnapshot, GetCatalogue, UpdateCatalogue
from memind_schemas.plan.execution import ExecutionSnapshot
from memind_schemas.plan.progress import RunSteps
from memind_schemas.plan.replies import PlanSnapshot
from memind_schemas.plan.requests import Audience
from memind_schemas.plan.search import FindPlanBriefs, FindPlans, FoundPlans


class PlanCalls(BaseClient):
    async def get_catalogue(self) -> CatalogueSnapshot:
        return await self.send(commands.GET_CATALOGUE, GetCatalogue())

    async def plan_options(self) -> replies.PlanOptions:
        return await self.send(commands.PLAN_OPTIONS, requests.GetPlanOptions())

    async def update_catalogue(self, request: UpdateCatalogue) -> CatalogueSnapshot:
        return await self.send(commands.UPDATE_CATALOGUE, request)

    async def create_plan(self, request: requests.CreatePlan) -> replies.CreatedPlan:
        return await self.send(commands.CREATE_PLAN, request)

    async def instantiate_plan(self, request: requests.InstantiatePlan) -> replies.CreatedPlan:
        return await self.send(commands.INSTANTIATE_PLAN, request)

    async def clone_plan(self, request: requests.ClonePlan) -> replies.CreatedPlan:
        return await self.send(commands.CLONE_PLAN, request)

    async def edit_plan(self, request: requests.EditPlan) -> replies.Excerpt:
        return await self.send(commands.EDIT_PLAN, request)

    async def freeze_plan(self, plan_id: str, expected_revision: int | None = None) -> replies.CheckedPlan:
        """Submit a plan for review. If it has errors it stays editable, and the reply lists them."""
        return await self.send(commands.FREEZE_PLAN, requests.FreezePlan(plan_id, expected_revision))

    async def unfreeze_plan(self, plan_id: str, digest: str) -> PlanSnapshot:
        return await self.send(commands.UNFREEZE_PLAN, requests.UnfreezePlan(plan_id, digest))

    async def approve_plan(
        self, read: replies.PlanDocument, reason: str = "", *, expires_in_ms: int | None = None
    ) -> PlanSnapshot:
        """Approve exactly the document that was read. It fails if the plan has changed since."""
        request = requests.ApprovePlan(
            read.content.plan_id, read.digest, read.authority_set, reason, read.unknown_effects, expires_in_ms
        )
        return await self.send(commands.APPROVE_PLAN, request)

    async def withdraw_approval(self, plan_id: str, digest: str, reason: str) -> PlanSnapshot:
        """Take back an approval. If the plan's run is under way, that is cancelled."""
        return await self.send(commands.WITHDRAW_APPROVAL, requests.WithdrawApproval(plan_id, digest, reason))

    async def plan_reviews(self, plan_id: str) -> AsyncIterator[replies.PastReview]:
        """Yield a plan's reviews, newest first."""
        after: int | None = 0
        while after is not None:
            page = await self.send(commands.PLAN_REVIEWS, requests.ListPlanReviews(plan_id, after))
            for review in page.reviews:
                yield review
            after = page.next_cursor

    async def reject_plan(self, plan_id: str, digest: str, reason: str) -> PlanSnapshot:
        return await self.send(commands.REJECT_PLAN, requests.RejectPlan(plan_id, digest, reason))

    async def delete_plan(self, plan_id: str) -> DeleteReply:
        return await self.send(commands.DELETE_PLAN, requests.DeletePlan(plan_id))

    async def resolve_call(self, request: requests.ResolveCall) -> ExecutionSnapshot:
        return await self.send(commands.RESOLVE_CALL, request)

    async def run_steps(self, run_id: str, after: int = 0) -> RunSteps:
        return await self.send(commands.RUN_STEPS, requests.ListRunSteps(run_id, after))

    async def get_plan(
        self, plan_id: str, *, revision: int | None = None, audience: Audience = "operator"
    ) -> replies.PlanDocument:
        return await self.send(commands.GET_PLAN, requests.GetPlan(plan_id, revision, audience))

    async def plan_status(self, plan_id: str) -> replies.PlanStatus:
        return await self.send(commands.PLAN_STATUS, requests.GetPlanStatus(plan_id))

    async def validate_plan(self, plan_id: str) -> replies.CheckedPlan:
        return await self.send(commands.VALIDATE_PLAN, requests.ValidatePlan(plan_id))

    async def outline_plan(self, plan_id: str) -> replies.Outline:
        return await self.send(commands.OUTLINE_PLAN, requests.OutlinePlan(plan_id))

    async def read_plan(self, plan_id: str, name: str) -> replies.Excerpt:
        return await self.send(commands.READ_PLAN, requests.ReadPlan(plan_id, name))

    async def diff_plan(
        self, plan_id: str, from_revision: int, to_revision: int | None = None
    ) -> replies.PlanDiff:
        return await self.send(commands.DIFF_PLAN, requests.DiffPlan(plan_id, from_revision, to_revision))

    async def plan_ops(self, plan_id: str, after: int = 0) -> replies.OpPage:
        return await self.send(commands.PLAN_OPS, requests.ListPlanOps(plan_id, after))

    async def plan_results(self, plan_id: str) -> AsyncIterator[replies.FrameResult]:
        after: int | None = 0
        while after is not None:
            page = await self.send(commands.PLAN_RESULTS, requests.ListPlanResults(plan_id, after))
            for result in page.results:
                yield result
            after = page.next_cursor

    async def plan_history(self, plan_id: str, audience: Audience = "operator") -> str:
        """Return the plan's prose with what its run did, joined from all pages."""
        page = await self.send(commands.PLAN_HISTORY, requests.GetPlanHistory(plan_id, audience))
        parts = [page.prose]
        while page.next_cursor is not None:
            rest = requests.GetPlanHistory(plan_id, audience, page.next_cursor, page.position)
            page = await self.send(commands.PLAN_HISTORY, rest)
            parts.append(page.prose)
        return "".join(parts)

    async def list_plans(
        self, *, state: replies.PlanState | None = None, **options: Unpack[PageOptions]
    ) -> pages.PlanPage:
        return await self.read(reads.LIST_PLANS, pages.ListPlans(state, **options))

    async def find_plans(self, query: FindPlans) -> FoundPlans:
        """Find plans by progress and text. A `FindPlanBriefs` also reads and searches what each is for."""
        if isinstance(query, FindPlanBriefs):
            return await self.read(reads.FIND_PLAN_BRIEFS, query)
        return await self.read(reads.FIND_PLANS, query)

    async def get_plan_summary(self, plan_id: str) -> replies.PlanSummary:
        return await self.read(reads.PLAN_SUMMARY, pages.GetPlanSummary(plan_id))

    async def plan_events(self, plan_id: str, **options: Unpack[PageOptions]) -> pages.EventPage:
        return await self.read(reads.PLAN_EVENTS, pages.ListPlanEvents(plan_id, **options))

    async def get_execution(self, run_id: str) -> ExecutionSnapshot:
        return await self.read(reads.GET_EXECUTION, pages.GetExecution(run_id))

    async def execution_events(self, run_id: str, **options: Unpack[PageOptions]) -> pages.EventPage:
        return await self.read(reads.EXECUTION_EVENTS, pages.ListExecutionEvents(run_id, **options))
