"""The rules for a run in doubt: one that may have gone on in a part of the log that was lost."""

from memind_domain.job import Job
from memind_domain.run.state import Run
from memind_schemas.errors import Refusal
from memind_schemas.jobs import JobEvent, JobSuspended, UnstartedLeaseExpired
from memind_schemas.runs import DoubtResolution, RunFinalized

RESTORED = "restored"
"""The reason of a run, and of its jobs, that an operator ended after a restore."""


def refusal() -> Refusal:
    return Refusal(
        "in_doubt",
        "runId: the log was restored, and this run may already have run; Native must not run it. "
        "Ask again once an operator has decided, with `memind-orchestrator doubts`",
    )


def check(run: Run, jobs: list[Job], resolution: DoubtResolution) -> None:
    """Refuse a resolution that contradicts what is known. `jobs` are the run's open ones."""
    if resolution == "resume" and run.request is None:
        raise Refusal("invalid_request", "resolution: the log lacks this run's request, so it cannot resume")
    if any(each.has_lost_commit for each in jobs) and resolution in ("native", "resume"):
        raise Refusal(
            "invalid_request", "resolution: a worker has applied this run's changes; use succeeded or failed"
        )
    if resolution == "native" and (run.began or any(each.commit for each in jobs)):
        raise Refusal(
            "invalid_request",
            "resolution: the log shows that this run had effects; use succeeded, failed or resume",
        )


def ending(run: Run, jobs: list[Job], resolution: DoubtResolution) -> RunFinalized:
    if resolution == "succeeded" or resolution == "failed":
        return RunFinalized(resolution, RESTORED)
    if run.deferred_ending:
        return run.deferred_ending
    if any(each.ever_started for each in jobs):
        return RunFinalized("failed", RESTORED, native_may_run=True)
    return RunFinalized("declined", RESTORED)


def suspend(job: Job) -> list[JobEvent]:
    """A lease that has not started is taken back, because the lost events may have given the run to Native."""
    return [UnstartedLeaseExpired(), JobSuspended()] if job.status == "leased" else [JobSuspended()]
