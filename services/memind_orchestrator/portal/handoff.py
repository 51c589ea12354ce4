"""Hands a task over so that only one of Native and the orchestrator has any effect."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from memind_orchestrator.client import Client
from memind_orchestrator.portal.log import log
from memind_orchestrator.portal.task import Task
from memind_schemas.errors import Refusal
from memind_schemas.execution import ArtifactRef, Authorization, Execution, Subject
from memind_schemas.runs import Decision, Engine, Policy, RunSnapshot, Settlement, StartRun


@dataclass(frozen=True, kw_only=True, repr=False)
class Work:
    """What an executor needs. It leaves Portal only for a task that routing hands over."""

    instruction: str
    executor: str
    workspace: str
    tenant_id: str
    authorized: bool
    timeout_ms: int = 900_000
    queue_timeout_ms: int = 300_000
    max_attempts: int = 1
    input_artifacts: tuple[ArtifactRef, ...] = ()
    apply: bool = True
    """False makes a proposal: the diff, the summary and the checks come back, and nothing is applied."""
    allow_no_changes: bool = False
    allow_test_changes: bool = False
    max_tokens: int | None = None
    max_cost_usd: float | None = None

    def __post_init__(self) -> None:
        # JSON has no NaN or infinity. They would be sent as null, which means no cap.
        if isinstance(self.max_cost_usd, float) and not math.isfinite(self.max_cost_usd):
            raise ValueError("max_cost_usd: give a finite number, or None for no cap")


class Handoff(NamedTuple):
    """The result of `hand_off` or `settle`."""

    decision: Decision
    run: RunSnapshot | None
    """The orchestrator's ended run, or None if the task was never offered to it."""
    cause: str | None = None
    """Why the orchestrator gave the task back, such as `queue_timeout` or `verify_failed`."""

    @property
    def engine(self) -> Engine:
        """`native` means that Portal must run the task itself: the orchestrator had no effect, and never will."""
        return self.decision.engine


class HandoffInDoubt(Exception):
    """The orchestrator may be running the task, so Native must not. Call `settle` until it answers.

    If `run_deleted` is true it never will: the run has ended and been deleted, and its outcome is gone.
    """

    def __init__(self, message: str, *, run_deleted: bool = False) -> None:
        super().__init__(message)
        self.run_deleted = run_deleted


async def offer(client: Client, task: Task, work: Work, config_version: int, secret: bytes) -> Settlement:
    """Start the task as an active run, and wait until the orchestrator says which engine has it."""
    try:
        await client.start_run(_request(task, work, config_version, secret))
    except Refusal as refusal:
        # The client retries, and a refusal describes only its last request. An earlier one may have arrived.
        log.warning("a handoff is being withdrawn: %s", refusal)
        return await settle(client, task, withdraw=True)
    return await settle(client, task, withdraw=False)


async def settle(client: Client, task: Task, *, withdraw: bool) -> Settlement:
    try:
        return await client.settle_run(task.run_id, withdraw=withdraw)
    except Refusal as refusal:
        if refusal.code == "run_deleted":
            raise HandoffInDoubt(
                "the run was deleted, so its outcome is gone; do not run it, and stop calling `settle`",
                run_deleted=True,
            ) from None
        raise HandoffInDoubt(
            f"cannot tell if the run started ({refusal}); do not run it, and call `settle` later"
        ) from None


def _request(task: Task, work: Work, config_version: int, secret: bytes) -> StartRun:
    execution = Execution(
        version="workflow-execution-request-v1",
        executor=work.executor,
        portal_gate_open=True,
        subject=Subject(work.tenant_id, task.user_id),
        workspace=work.workspace,
        authorization=Authorization(work.authorized),
        timeout_ms=work.timeout_ms,
        queue_timeout_ms=work.queue_timeout_ms,
        max_attempts=work.max_attempts,
        input_artifacts=work.input_artifacts,
        apply=work.apply,
        allow_no_changes=work.allow_no_changes,
        allow_test_changes=work.allow_test_changes,
        max_tokens=work.max_tokens,
        max_cost_usd=work.max_cost_usd,
        session_bucket=task.session_bucket(secret),
        synthetic=task.synthetic,
    )
    return replace(
        task.observation(config_version),
        instruction=work.instruction,
        policy=Policy(side_effects_allowed=True),
        execution=execution,
    )
