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
from memind_schemas.runs import Decision, Engine, Policy, RunSnapshot, StartRun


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

    @property
    def engine(self) -> Engine:
        """`native` means that Portal must run the task itself: the orchestrator had no effect, and never will."""
        return self.decision.engine

    @property
    def cause(self) -> str | None:
        """Why the orchestrator gave the task back, such as `queue_timeout` or `verify_failed`. Otherwise None."""
        return self.run.reason if self.run and self.engine == "native" else None


class HandoffInDoubt(Exception):
    """The orchestrator may be running the task, so Native must not. Call `settle` until it answers."""


async def offer(client: Client, task: Task, work: Work, config_version: int) -> RunSnapshot:
    """Start the task as an active run, and return the run once it has ended or been declined."""
    try:
        run = await client.start_run(_request(task, work, config_version))
    except Refusal as refusal:
        # The client retries, and a refusal describes only its last request. An earlier one may have arrived.
        log.warning("a handoff is being withdrawn: %s", refusal)
        return await withdraw(client, task)
    return await _wait_for_end(client, task) if run.status == "waiting" else run


async def withdraw(client: Client, task: Task) -> RunSnapshot:
    """Decline the run if it has not started, and otherwise wait for it to end. Return the ended run."""
    try:
        return await client.withdraw_run(task.run_id)
    except Refusal as refusal:
        if refusal.code != "already_started":
            raise _in_doubt(refusal) from None
    return await _wait_for_end(client, task)


def conclude(run: RunSnapshot, planned: Decision) -> Handoff:
    if run.status == "declined":
        closed = run.decision.closed_gates if run.decision else ()
        return Handoff(replace(planned, reason="declined", closed_gates=closed), run)
    if run.decision and run.decision.dry_run:  # an observe-only run has this id
        return Handoff(planned, run)
    if run.native_may_run:
        return Handoff(Decision("native", "orchestrator", False, False, "fallback"), run)
    return Handoff(Decision("orchestrator", "orchestrator", False, True, planned.reason), run)


async def _wait_for_end(client: Client, task: Task) -> RunSnapshot:
    try:
        return await client.wait_for_run(task.run_id)
    except Refusal as refusal:
        raise _in_doubt(refusal) from None


def _in_doubt(refusal: Refusal) -> HandoffInDoubt:
    return HandoffInDoubt(
        f"cannot tell if the run started ({refusal}); do not run it, and call `settle` later"
    )


def _request(task: Task, work: Work, config_version: int) -> StartRun:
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
        max_tokens=work.max_tokens,
        max_cost_usd=work.max_cost_usd,
    )
    return replace(
        task.observation(config_version),
        instruction=work.instruction,
        policy=Policy(side_effects_allowed=True),
        execution=execution,
    )
