"""One-line summaries of events, for a run's timeline."""

import re

from memind_orchestrator.wording.values import as_pairs, as_text, flattened
from memind_schemas.audit import TimelineEvent
from memind_schemas.results import MAX_CHECKS

_FIELD = re.compile(r"{([\w.\[\]]+)}")
_WHY = "reason {reason} | closed gates: {closedGates}"

_TEMPLATES = {
    "workflow_run_validated": "Run received | {workflow.name} | task {taskType} | plan {plan.planId}",
    "workflow_run_withdrawn": "Run withdrawn before it arrived",
    "workflow_run_doubted": "Run in doubt: the log was restored",
    "workflow_doubt_resolved": "Doubt resolved: {resolution} | {reason}",
    "workflow_run_admitted": "Run admitted",
    "workflow_plan_built": "Routed to {decision.engine} | reason {decision.reason}",
    "workflow_workspace_taken": "Workspace taken",
    "workflow_workspace_freed": "Workspace freed",
    "workflow_run_began": "Run began",
    "workflow_run_halted": "Run halted | cause {cause}",
    "workflow_run_resumed": "Run resumed",
    "workflow_run_finalized": f"Run {{status}} | {_WHY} | Native may run: {{nativeMayRun}}",
    "workflow_fallback_deferred": "Run waits for a committed job, or for an operator | it will be {ending.status}",
    "workflow_validation_observed": "Validation {validation.verdict}",
    "handoff_concluded": "Outcome kept for the canary figures | {durationMs} ms",
    "executor_job_blocked": "Job blocked: an observe-only run executes nothing",
    "executor_job_queued": "Job queued for {dispatch.executor} in {dispatch.workspace}",
    "executor_job_leased": "Job leased to {workerId} | attempt {attempt}",
    "executor_job_started": "Job started | fenced: {fenced} | working copy: {workingCopy} | isolated: {isolated}",
    "executor_job_progressed": "Progress: {progress.stage} | {progress.percent}%",
    "executor_job_artifact_attached": "Artifact {artifact.name} stored | {artifact.size} bytes",
    "executor_job_stop_requested": "Job asked to stop | cause {cause}",
    "executor_job_retry_scheduled": f"Job to be retried | {_WHY}",
    "executor_job_suspended": "Job suspended while its run is in doubt",
    "executor_job_lost_commit_reported": "{workerId} applied attempt {attempt}, whose commit was lost",
    "executor_job_requeued": "Job queued again",
    "executor_job_unstarted_lease_expired": "Lease expired before the job started: queued again, no attempt spent",
    "executor_job_reported": "Attempt reported | files changed: {filesChangedCount} | {usage.inputTokens} tokens in"
    " | {usage.outputTokens} out | ${usage.costUsd}",
    "executor_job_checked": "Changes checked | "
    + " | ".join(f"{{checks[{n}].name}}: {{checks[{n}].status}}" for n in range(MAX_CHECKS)),
    "executor_job_discarded": "Changes of attempt {attempt} discarded",
    "executor_job_committed": "Changes committed | on storage {storage}",
    "executor_job_recovery_requested": "Lease expired after the commit: any worker on its storage may apply it",
    "executor_job_applied": "Changes applied by {workerId} | all of them: {complete} | conflicts: {conflictCount}",
    "executor_job_succeeded": "Job succeeded",
    "executor_job_failed": f"Job failed | {_WHY}",
    "executor_job_timed_out": f"Job timed out | {_WHY}",
    "executor_job_cancelled": f"Job cancelled | {_WHY}",
    "workspace_held": "Workspace {workspace} held: its agent may still be at work",
    "portal_event_recorded": "Portal reported {event.type} | {event.data.status} | {event.data.errorCode}",
    "plan_created": "Plan {planId} created | cloned from {lineage.parentId}",
    "plan_edited": "Plan edited | revision {revision}",
    "plan_frozen": "Plan frozen as {digest}",
    "plan_unfrozen": "Plan unfrozen",
    "plan_approved": "Plan approved by {decidedBy} | until {expiresAt}",
    "plan_approval_withdrawn": "Approval withdrawn by {decidedBy}",
    "plan_rejected": "Plan rejected by {decidedBy}",
    "plan_run_claimed": "Plan taken by run {runId}",
    "plan_execution_started": "Plan started at node {entry}",
    "plan_step_dispatched": "Step dispatched",
    "plan_step_lost": "Step lost | now {status}",
    "plan_frame_succeeded": "Step done",
    "plan_frame_failed": "Step failed | {code}",
    "plan_frame_skipped": "Step skipped",
    "plan_execution_dequeued": "Plan left the queue",
    "plan_halt_expired": "Halted for maxHaltMs",
    "plan_loop_started": "Loop started | {count} items",
    "plan_frame_delayed": "Step delayed for {delayMs} ms | after {code}",
    "plan_delay_ended": "Delay ended",
    "plan_steps_exhausted": "Reached maxSteps",
    "plan_call_resolved": "Call resolved by {decidedBy} | {resolution}",
    "plan_halt_requested": "Plan will halt once its running steps end | cause {cause}",
    "plan_cancel_requested": "Plan asked to stop",
    "plan_execution_halted": "Plan halted | cause {cause}",
    "plan_execution_resumed": "Plan resumed",
    "plan_execution_ended": "Plan {status}",
    "routing_set": "Routing version {version} | mode {mode} | rollout {rolloutPercent}% | {userCount} listed users"
    " | workflows: {workflowAllowlist} | execution enabled: {executionEnabled} | reason: {reason}",
    "execution_stopped": "Emergency stop | routing version {version} | cancel running: {cancelRunning}"
    " | reason: {reason}",
    "gates_configured": "Gates set | kill switch: {killSwitch} | execution enabled: {executionEnabled}"
    " | executors: {executors} | tenants: {allowedTenants} | workspaces: {allowedWorkspaces}"
    " | at most {maxActiveJobs} active, {maxActiveJobsPerSubject} for a subject and {maxJobsPerMinute} a minute"
    " | reason: {reason}",
}
"""The summary of each event type, as clauses separated by ` | `. A clause with an empty field is left out."""


def summarize(event: TimelineEvent) -> str:
    if event.data is None:
        return f"{_type_in_words(event.type)} (erased at {event.erased_by})"
    if event.type not in _TEMPLATES:
        return ", ".join(filter(None, [_type_in_words(event.type), as_pairs(event.data)]))
    fields = {name: as_text(value) for name, value in flattened(event.data) if value not in (None, [])}
    return ", ".join(
        _FIELD.sub(lambda field: fields[field[1]], clause)
        for clause in _TEMPLATES[event.type].split(" | ")
        if fields.keys() >= set(_FIELD.findall(clause))
    )


def _type_in_words(event_type: str) -> str:
    return event_type.removeprefix("workflow_").removeprefix("executor_").replace("_", " ").capitalize()
