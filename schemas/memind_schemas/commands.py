"""The table of commands. It drives dispatch, the HTTP routes, the client and the broker's permissions."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from memind_schemas import (
    canary,
    erasure,
    gates,
    output,
    people,
    portal,
    restore,
    rollout,
    routing,
    runs,
    users,
    validation,
    webhooks,
    workers,
)
from memind_schemas.base import Record, Request
from memind_schemas.execution import ArtifactRef
from memind_schemas.jobs import JobSnapshot
from memind_schemas.plan import catalogue, replies, requests
from memind_schemas.plan.execution import ExecutionSnapshot
from memind_schemas.plan.progress import RunSteps
from memind_schemas.roles import Role

RequestT = TypeVar("RequestT", bound=Request)
ReplyT = TypeVar("ReplyT", bound=Record)


@dataclass(frozen=True)
class Command(Generic[RequestT, ReplyT]):
    """Describes one command: its request and reply types, the role that may send it, and its addresses."""

    name: str
    """The NATS subject, without the prefix `memind.cmd.`."""
    request: type[RequestT]
    reply: type[ReplyT]
    role: Role
    route: str
    """The HTTP method and path. Path parameters become request fields. Empty if only the api sends the command."""
    urgent: bool = False
    """The command ends work or keeps it alive, so the engine accepts it even when overloaded."""


START_RUN = Command("run.start", runs.StartRun, runs.StartedRun, "service", "POST /v1/runs")
OBSERVE_VALIDATION = Command(
    "run.observe-validation",
    validation.ObserveValidation,
    runs.ValidatedRun,
    "service",
    "POST /v1/runs/{runId}/validation-observations",
)
RESUME_RUN = Command(
    "run.resume", runs.ResumeRun, runs.RunSnapshot, "service", "POST /v1/runs/{runId}/resume"
)
CANCEL_RUN = Command(
    "run.cancel", runs.CancelRun, runs.RunSnapshot, "service", "POST /v1/runs/{runId}/cancel", urgent=True
)
WITHDRAW_RUN = Command(
    "run.withdraw",
    runs.WithdrawRun,
    runs.RunSnapshot,
    "service",
    "POST /v1/runs/{runId}/withdraw",
    urgent=True,
)
SETTLE_RUN = Command(
    "run.settle", runs.SettleRun, runs.Settlement, "service", "POST /v1/runs/{runId}/settle", urgent=True
)
WAIT_FOR_RUN = Command("run.wait", runs.WaitForRun, runs.RunSnapshot, "service", "POST /v1/runs/{runId}/wait")
GET_RESULT = Command("run.result", runs.GetResult, runs.RunResult, "service", "GET /v1/runs/{runId}/result")
DELETE_RUN = Command(
    "run.delete", erasure.DeleteRun, erasure.DeleteReply, "service", "DELETE /v1/runs/{runId}"
)
PURGE_RUNS = Command(
    "run.purge", erasure.PurgeRuns, erasure.PurgeReply, "service", "POST /v1/maintenance/purge-terminal-runs"
)
ERASE_USER = Command("user.erase", users.EraseUser, users.UserErasure, "admin", "POST /v1/users/erase")

HEARTBEAT = Command(
    "worker.heartbeat",
    workers.Heartbeat,
    workers.HeartbeatReply,
    "worker",
    "POST /v1/worker/heartbeat",
    urgent=True,
)
CLAIM_JOBS = Command("worker.claim", workers.ClaimJobs, workers.ClaimReply, "worker", "POST /v1/worker/claim")
START_JOB = Command(
    "worker.start", workers.StartJob, JobSnapshot, "worker", "POST /v1/worker/start", urgent=True
)
REPORT_PROGRESS = Command(
    "worker.progress", workers.ReportProgress, JobSnapshot, "worker", "POST /v1/worker/progress"
)
COMPLETE_JOB = Command(
    "worker.complete", workers.CompleteJob, JobSnapshot, "worker", "POST /v1/worker/complete", urgent=True
)
COMMIT_JOB = Command(
    "worker.commit", workers.CommitJob, JobSnapshot, "worker", "POST /v1/worker/commit", urgent=True
)
REPORT_APPLIED = Command(
    "worker.applied", workers.ReportApplied, JobSnapshot, "worker", "POST /v1/worker/applied", urgent=True
)
ATTEMPT_STATUS = Command(
    "worker.attempt-status",
    workers.GetAttemptStatus,
    workers.AttemptStatus,
    "worker",
    "POST /v1/worker/attempt-status",
    urgent=True,
)
ATTACH_ARTIFACT = Command("worker.attach", workers.AttachArtifact, ArtifactRef, "worker", "", urgent=True)
FIND_INPUT = Command("worker.find-input", workers.FindInput, ArtifactRef, "worker", "", urgent=True)
CHECK_LEASE = Command("worker.check-lease", output.CheckLease, output.LeasedAttempt, "worker", "")
CONFIRM_STOPPED = Command(
    "worker.confirm-stopped",
    workers.ReleaseWorkspace,
    workers.ReleaseReply,
    "worker",
    "POST /v1/worker/confirm-stopped",
    urgent=True,
)
RELEASE_WORKSPACE = Command(
    "workspace.release",
    workers.ReleaseWorkspace,
    workers.ReleaseReply,
    "admin",
    "POST /v1/workspaces/{workspace}/release",
)

RECORD_PORTAL_EVENT: Command[portal.PortalEvent, portal.Receipt] = Command(
    "portal.record", cast(Any, portal.PortalEvent), portal.Receipt, "service", "POST /v1/portal-events"
)
ACKNOWLEDGE_EVIDENCE = Command(
    "portal.acknowledge",
    portal.AcknowledgeEvidence,
    portal.Acknowledgement,
    "admin",
    "POST /v1/portal-events/acknowledgements",
)

SET_ROUTING = Command(
    "routing.set", routing.SetRouting, routing.RoutingSnapshot, "admin", "PUT /v1/routing", urgent=True
)
ROLL_BACK_ROUTING = Command(
    "routing.rollback",
    routing.RollBackRouting,
    routing.RoutingSnapshot,
    "admin",
    "POST /v1/routing/rollback",
    urgent=True,
)
STOP_EXECUTION = Command(
    "routing.stop",
    routing.StopExecution,
    routing.RoutingSnapshot,
    "admin",
    "POST /v1/routing/stop",
    urgent=True,
)
REOPEN_GUARD = Command(
    "guard.reopen", canary.ReopenGuard, canary.Guard, "admin", "POST /v1/guards/{executor}/reopen"
)

SET_GATES = Command("gates.set", gates.SetGates, gates.GatesSnapshot, "admin", "POST /v1/gates", urgent=True)
RESOLVE_DOUBT = Command(
    "restore.resolve",
    restore.ResolveDoubt,
    runs.RunSnapshot,
    "admin",
    "POST /v1/restore/runs/{runId}/resolve",
)
FINISH_RESTORE = Command(
    "restore.finish", restore.FinishRestore, restore.RestoreFinishedReply, "admin", "POST /v1/restore/finish"
)

START_ROLLOUT = Command(
    "rollout.start", rollout.StartRollout, rollout.RolloutSnapshot, "admin", "POST /v1/rollout/start"
)
PAUSE_ROLLOUT = Command(
    "rollout.pause",
    rollout.PauseRollout,
    rollout.RolloutSnapshot,
    "admin",
    "POST /v1/rollout/pause",
    urgent=True,
)
RESUME_ROLLOUT = Command(
    "rollout.resume", rollout.ResumeRollout, rollout.RolloutSnapshot, "admin", "POST /v1/rollout/resume"
)
ABORT_ROLLOUT = Command(
    "rollout.abort",
    rollout.AbortRollout,
    rollout.RolloutSnapshot,
    "admin",
    "POST /v1/rollout/abort",
    urgent=True,
)

ISSUE_TOKEN = Command(
    "token.issue", people.IssueToken, people.Person, "admin", "POST /v1/people/{name}/token"
)
REVOKE_TOKEN = Command(
    "token.revoke", people.RevokeToken, people.Person, "admin", "DELETE /v1/people/{name}/token", urgent=True
)

ADD_WEBHOOK = Command(
    "webhook.add", webhooks.AddWebhook, webhooks.WebhookReply, "admin", "PUT /v1/webhooks/{name}"
)
REMOVE_WEBHOOK = Command(
    "webhook.remove", webhooks.RemoveWebhook, webhooks.WebhookReply, "admin", "DELETE /v1/webhooks/{name}"
)
RECORD_READINESS = Command(
    "webhook.record-readiness", webhooks.RecordReadiness, webhooks.WebhookReply, "admin", ""
)

CREATE_PLAN = Command("plan.create", requests.CreatePlan, replies.CreatedPlan, "agent", "POST /v1/plans")
INSTANTIATE_PLAN = Command(
    "plan.instantiate",
    requests.InstantiatePlan,
    replies.CreatedPlan,
    "agent",
    "POST /v1/plans/{planId}/instantiate",
)
CLONE_PLAN = Command(
    "plan.clone", requests.ClonePlan, replies.CreatedPlan, "agent", "POST /v1/plans/{parentId}/clones"
)
EDIT_PLAN = Command("plan.edit", requests.EditPlan, replies.Excerpt, "agent", "POST /v1/plans/{planId}/edits")
FREEZE_PLAN = Command(
    "plan.freeze", requests.FreezePlan, replies.CheckedPlan, "agent", "POST /v1/plans/{planId}/freeze"
)
UNFREEZE_PLAN = Command(
    "plan.unfreeze", requests.UnfreezePlan, replies.PlanSnapshot, "agent", "POST /v1/plans/{planId}/unfreeze"
)
GET_PLAN = Command(
    "plan.get", requests.GetPlan, replies.PlanDocument, "plan_reader", "POST /v1/plans/{planId}/document"
)
PLAN_STATUS = Command(
    "plan.status", requests.GetPlanStatus, replies.PlanStatus, "plan_reader", "POST /v1/plans/{planId}/status"
)
VALIDATE_PLAN = Command(
    "plan.validate",
    requests.ValidatePlan,
    replies.CheckedPlan,
    "plan_reader",
    "POST /v1/plans/{planId}/validate",
)
OUTLINE_PLAN = Command(
    "plan.outline", requests.OutlinePlan, replies.Outline, "plan_reader", "POST /v1/plans/{planId}/outline"
)
READ_PLAN = Command(
    "plan.read", requests.ReadPlan, replies.Excerpt, "plan_reader", "POST /v1/plans/{planId}/read"
)
DIFF_PLAN = Command(
    "plan.diff", requests.DiffPlan, replies.PlanDiff, "plan_reader", "POST /v1/plans/{planId}/diff"
)
PLAN_OPS = Command(
    "plan.ops", requests.ListPlanOps, replies.OpPage, "plan_reader", "POST /v1/plans/{planId}/ops"
)
PLAN_RESULTS = Command(
    "plan.results",
    requests.ListPlanResults,
    replies.ResultPage,
    "result_reader",
    "POST /v1/plans/{planId}/results",
)
PLAN_HISTORY = Command(
    "plan.history",
    requests.GetPlanHistory,
    replies.HistoryPage,
    "plan_reader",
    "POST /v1/plans/{planId}/history",
)
APPROVE_PLAN = Command(
    "review.approve",
    requests.ApprovePlan,
    replies.PlanSnapshot,
    "reviewer",
    "POST /v1/plans/{planId}/approve",
)
REJECT_PLAN = Command(
    "review.reject", requests.RejectPlan, replies.PlanSnapshot, "reviewer", "POST /v1/plans/{planId}/reject"
)
WITHDRAW_APPROVAL = Command(
    "review.withdraw",
    requests.WithdrawApproval,
    replies.PlanSnapshot,
    "reviewer",
    "POST /v1/plans/{planId}/withdraw",
)
PLAN_REVIEWS = Command(
    "plan.reviews",
    requests.ListPlanReviews,
    replies.ReviewPage,
    "plan_reader",
    "POST /v1/plans/{planId}/reviews",
)
DELETE_PLAN = Command(
    "review.delete", requests.DeletePlan, erasure.DeleteReply, "admin", "DELETE /v1/plans/{planId}"
)
RESOLVE_CALL = Command(
    "run.resolve", requests.ResolveCall, ExecutionSnapshot, "admin", "POST /v1/runs/{runId}/resolve"
)
RUN_STEPS = Command(
    "run.steps", requests.ListRunSteps, RunSteps, "result_reader", "POST /v1/runs/{runId}/steps"
)
GET_CATALOGUE = Command(
    "plan.catalogue", catalogue.GetCatalogue, catalogue.CatalogueSnapshot, "plan_reader", "GET /v1/catalogue"
)
PLAN_OPTIONS = Command(
    "plan.options", requests.GetPlanOptions, replies.PlanOptions, "plan_reader", "GET /v1/plan-options"
)
UPDATE_CATALOGUE = Command(
    "catalogue.update", catalogue.UpdateCatalogue, catalogue.CatalogueSnapshot, "admin", "POST /v1/catalogue"
)

_ALL: tuple[Command[Any, Any], ...] = (
    START_RUN,
    OBSERVE_VALIDATION,
    RESUME_RUN,
    CANCEL_RUN,
    WITHDRAW_RUN,
    SETTLE_RUN,
    WAIT_FOR_RUN,
    GET_RESULT,
    DELETE_RUN,
    PURGE_RUNS,
    ERASE_USER,
    HEARTBEAT,
    CLAIM_JOBS,
    START_JOB,
    REPORT_PROGRESS,
    COMPLETE_JOB,
    COMMIT_JOB,
    REPORT_APPLIED,
    ATTEMPT_STATUS,
    ATTACH_ARTIFACT,
    FIND_INPUT,
    CHECK_LEASE,
    CONFIRM_STOPPED,
    RELEASE_WORKSPACE,
    RECORD_PORTAL_EVENT,
    ACKNOWLEDGE_EVIDENCE,
    SET_ROUTING,
    ROLL_BACK_ROUTING,
    STOP_EXECUTION,
    SET_GATES,
    RESOLVE_DOUBT,
    FINISH_RESTORE,
    REOPEN_GUARD,
    START_ROLLOUT,
    PAUSE_ROLLOUT,
    RESUME_ROLLOUT,
    ABORT_ROLLOUT,
    ISSUE_TOKEN,
    REVOKE_TOKEN,
    ADD_WEBHOOK,
    REMOVE_WEBHOOK,
    RECORD_READINESS,
    CREATE_PLAN,
    INSTANTIATE_PLAN,
    CLONE_PLAN,
    EDIT_PLAN,
    FREEZE_PLAN,
    UNFREEZE_PLAN,
    GET_PLAN,
    PLAN_STATUS,
    VALIDATE_PLAN,
    OUTLINE_PLAN,
    READ_PLAN,
    DIFF_PLAN,
    PLAN_OPS,
    PLAN_RESULTS,
    PLAN_HISTORY,
    APPROVE_PLAN,
    REJECT_PLAN,
    WITHDRAW_APPROVAL,
    PLAN_REVIEWS,
    DELETE_PLAN,
    RESOLVE_CALL,
    RUN_STEPS,
    GET_CATALOGUE,
    PLAN_OPTIONS,
    UPDATE_CATALOGUE,
)

COMMANDS = {command.name: command for command in _ALL}
