"""Turns each of Portal's runs into evidence: its decision, its shadow outcome and its Native outcome."""

import time
from functools import partial
from typing import Literal

from memind_domain import routing
from memind_orchestrator.client import Client
from memind_orchestrator.portal.dispatcher import BackgroundCall, Dispatcher
from memind_orchestrator.portal.log import DedupedWarning, log
from memind_orchestrator.portal.outbox import Outbox
from memind_orchestrator.portal.routing_cache import CachedRouting
from memind_orchestrator.portal.task import Task
from memind_schemas import portal
from memind_schemas.codec import decode, encode
from memind_schemas.errors import Refusal
from memind_schemas.runs import Decision, StartRun

NativeStatus = Literal["succeeded", "failed", "cancelled"]

ROUTING_UNKNOWN = routing.dry_run_decision(routing.Selection(False, "routing_unavailable"))


def decide(task: Task, cached: CachedRouting | None) -> Decision:
    if cached is None:
        return ROUTING_UNKNOWN
    return routing.dry_run_decision(
        routing.nominate(cached.config, cached.kill_switch, task.workflow, task.user_id)
    )


def is_observed(task: Task, cached: CachedRouting) -> bool:
    return routing.is_shadowed(cached.config, cached.kill_switch, task.workflow)


def _is_recorded(task: Task, cached: CachedRouting) -> bool:
    return routing.records_decision(cached.config, cached.kill_switch, task.workflow)


class Observer:
    """Adds evidence to the outbox and starts observe-only runs. Its methods are thread-safe and never block."""

    def __init__(self, client: Client, dispatcher: Dispatcher, outbox: Outbox, secret: bytes) -> None:
        self._client = client
        self._dispatcher = dispatcher
        self._outbox = outbox
        self._secret = secret
        self._warning = DedupedWarning("observations are failing")

    def observe(
        self, task: Task, cached: CachedRouting | None, decision: Decision, run_id: str | None = None
    ) -> None:
        """`run_id` names the observe-only run, when the task's own id is taken."""
        bucket = task.session_bucket(self._secret)
        if cached is None:
            # Routing might have selected this run. Record a skip, so that the outage shows in the metrics.
            self._skip(task, bucket, ROUTING_UNKNOWN.reason)
        elif _is_recorded(task, cached):
            self._record_decision(task, bucket, decision, cached)
            if is_observed(task, cached):
                call = partial(self._call, task, bucket, task.observation(cached.version, run_id))
                self._dispatcher.submit(BackgroundCall(call, partial(self._skip, task, bucket)))

    def _record_decision(
        self, task: Task, bucket: int | None, decision: Decision, cached: CachedRouting
    ) -> None:
        planned = portal.PlannedExecution(
            task_type=task.task_type,
            mode=cached.config.mode,
            engine=decision.engine,
            candidate_engine=decision.candidate_engine,
            reason=decision.reason,
            dry_run=decision.dry_run,
            handoff_allowed=decision.handoff_allowed,
            config_version=cached.version,
            session_bucket=bucket,
            synthetic=task.synthetic,
        )
        self._outbox.add(portal.ExecutionPlanned, run_id=task.run_id, data=planned)

    def finished(self, task: Task, cached: CachedRouting | None, status: NativeStatus) -> None:
        if cached is None or _is_recorded(task, cached):
            outcome = decode(encode(portal.NativeOutcome(status)), portal.NativeOutcome)  # validates it
            self._outbox.add(portal.NativeRunFinished, run_id=task.run_id, data=outcome)

    async def _call(self, task: Task, bucket: int | None, request: StartRun) -> None:
        began = time.perf_counter()
        error: str | None
        try:
            run = await self._client.start_run(request)
            error = None if run.status == "succeeded" else f"run_{run.status}"
            self._warning.clear()
        except Refusal as refusal:
            self._warning.log(refusal)
            error = refusal.code
        except Exception:
            log.exception("an observation failed unexpectedly")
            error = "internal_error"
        latency_ms = round((time.perf_counter() - began) * 1000, 2)
        outcome = portal.ShadowOutcome(task.task_type, latency_ms, error, bucket, task.synthetic)
        kind = portal.ShadowFailed if error else portal.ShadowCompleted
        self._outbox.add(kind, run_id=task.run_id, data=outcome)

    def _skip(self, task: Task, bucket: int | None, cause: str) -> None:
        outcome = portal.ShadowOutcome(task.task_type, None, cause, bucket, task.synthetic)
        self._outbox.add(portal.ShadowSkipped, run_id=task.run_id, data=outcome)
