"""Turns the end of an agent node's job into the result of its step."""

from itertools import accumulate

from msgspec import to_builtins

from memind_domain.job import Job
from memind_schemas.codec import encode
from memind_schemas.plan.steps import FailureCode, NodeFailure, StepFailed, StepSucceeded
from memind_schemas.plan.values import to_storable_text
from memind_schemas.results import PrivateReport

_MAX_LISTED_BYTES = 128 * 1024
"""Limits `filesChanged`, so that the result always fits in the log. A step whose changes are applied must not fail."""

_CODES: dict[str | None, FailureCode] = {
    "verify_failed": "verify_failed",
    "no_changes": "no_changes",
    "timeout": "timeout",
    "lease_expired": "unavailable",
    "fence_expired": "unavailable",
    "worker_stopped": "unavailable",
}
"""By the job's reason. A worker may give any reason, and a node's error code must be one of a known few."""
_EXPLANATIONS: dict[str | None, str] = {
    "in_place_unsupported": "an agent node needs a working copy, so turn the adapter's `in_place` off",
    "outside_authority": "the worker confines it less than the node's `sandbox`, `network` and `writableGit` allow",
    "budget_unsupported": "the worker cannot enforce `maxTokens` or `maxCostUsd` for this executor",
    "lease_expired": "its worker was lost",
}


def success(job: Job, report: PrivateReport) -> StepSucceeded:
    files = [{"path": to_storable_text(each.path), "change": each.change} for each in report.files_changed]
    fitting = sum(total <= _MAX_LISTED_BYTES for total in accumulate(len(encode(each)) for each in files))
    return StepSucceeded(
        {
            "summary": to_storable_text(report.summary or ""),
            "filesChanged": files[:fitting],
            "filesChangedCount": job.report.files_changed_count if job.report else 0,
            "usage": to_builtins(job.usage),
        }
    )


def failure(job: Job) -> StepFailed:
    ending = f"{job.dispatch.executor} ended with {job.reason or job.status}"
    if job.attempt and job.dispatch.max_attempts > 1:
        ending += f" at attempt {job.attempt.number} of {job.dispatch.max_attempts}"
    parts = [ending]
    if explanation := _EXPLANATIONS.get(job.reason):
        parts.append(explanation)
    checks = job.report.checks if job.report else ()
    parts += (f"the check `{each.name}` did not pass" for each in checks if each.status != "passed")
    parts.append("some of its changes may be in the workspace" if job.commit else "nothing was applied")
    code = "apply_incomplete" if job.commit else _CODES.get(job.reason, "agent_error")
    return NodeFailure(code, "; ".join(parts)).result
