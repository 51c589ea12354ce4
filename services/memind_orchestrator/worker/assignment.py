"""What a worker is asked to do, and what it answers."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import UNSET, UnsetType

from memind_orchestrator.worker.lease_deadline import LeaseDeadline
from memind_orchestrator.worker.live_output import LiveOutput
from memind_schemas.plan.catalogue import ToolSandbox
from memind_schemas.results import Usage

ERROR_CODE = re.compile(r"[a-z0-9_]{1,64}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Assignment:
    job_id: str
    attempt: int
    executor: str
    workspace: str
    instruction: str
    feedback: str = ""
    """The end of the output of the check that failed the previous attempt."""
    apply: bool = True
    """False for a proposal."""
    allow_no_changes: bool = False
    allow_test_changes: bool = False
    approved_sandbox: ToolSandbox | UnsetType = UNSET
    """For a plan's step, the loosest sandbox in which it may run. Unset if it needs none."""
    max_tokens: int | None = None
    max_cost_usd: float | None = None
    earlier_usage: Usage | None = None
    """What earlier attempts used. It counts against the caps."""
    cancel_grace: float
    """Seconds between SIGTERM and SIGKILL."""
    inputs: Sequence[tuple[str, bytes]] = ()
    progress: Callable[[str], None]
    report_usage: Callable[[Usage], None] = lambda usage: None
    """Called with the attempt's total usage so far."""
    live_output: LiveOutput | None = None
    """The job's logs write to it. An adapter writes only to its context's log."""
    clear_journals: Callable[[Path], Awaitable[None]] | None = None
    """Finishes or deletes what earlier attempts left staged in a workspace."""
    stop: asyncio.Event
    lease_deadline: LeaseDeadline


class Artifact(NamedTuple):
    name: str
    media_type: str
    content: bytes


@dataclass(frozen=True, slots=True)
class Result:
    outcome: Literal["succeeded", "failed", "stopped"]
    error_code: str | None = None
    retryable: bool = False
    confirmed_stopped: bool = True
    """False when something may still be writing to the working copy."""
    artifacts: tuple[Artifact, ...] = ()

    def __post_init__(self) -> None:
        if self.error_code is not None and not ERROR_CODE.fullmatch(self.error_code):
            raise ValueError(f"error code {self.error_code!r} must match {ERROR_CODE.pattern}")


SUCCEEDED = Result("succeeded")
STOPPED = Result("stopped")
LEASE_LAPSED = Result("stopped", "fence_expired", retryable=True)
MODEL_FAILED = Result("failed", "model_failed", retryable=True)
MODEL_UNAUTHORIZED = Result("failed", "model_unauthorized")
MODEL_REJECTED = Result("failed", "model_rejected")
TOKEN_LIMIT = Result("failed", "token_limit")


class JobEnded(Exception):
    """Ends a job at once with `result`. The explanation goes to the job's log."""

    def __init__(self, result: Result, explanation: str = "") -> None:
        super().__init__(explanation)
        self.result = result


def job_failure(error_code: str, explanation: str) -> JobEnded:
    return JobEnded(Result("failed", error_code), explanation)
