"""The metrics that only the engine can measure: command latency, refusals, leases, queue sizes and usage."""

import time
from collections.abc import Iterable, Mapping
from functools import partial

from nats.aio.msg import Msg
from opentelemetry.trace import Span
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
)

from memind_domain.canary import guard, outcomes
from memind_domain.handlers.engine_state import EngineState
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.engine.backlog import Backlog, SendReply
from memind_orchestrator.runtime import tracing
from memind_schemas.canary import ValidationFailed
from memind_schemas.codec import decoder
from memind_schemas.commands import COMMANDS
from memind_schemas.errors import Failure
from memind_schemas.jobs import AttemptEnded
from memind_schemas.portal import HandoffConcluded, NativeRunFinished, PortalEventRecorded
from memind_schemas.stored import RecordedEvent

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class EngineMetrics:
    """A Prometheus registry, which the api fetches over NATS when it is scraped."""

    def __init__(self, engine: EngineState, backlog: Backlog) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        seconds = Histogram(
            "memind_command_seconds",
            "Time from a command's arrival at the engine to its reply, including any long poll.",
            ["command"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._seconds = {name: seconds.labels(name) for name in COMMANDS}
        self._refusals = Counter(
            "memind_refusals", "Commands that failed.", ["command", "code"], registry=registry
        )
        self._expiries = Counter(
            "memind_leases_expired", "Leases that were not renewed in time.", registry=registry
        )
        self._handoffs = Counter(
            "memind_handoffs",
            "Handoffs that ended, without proposals: succeeded, failed, or excluded from the verdict.",
            ["executor", "outcome"],
            registry=registry,
        )
        self._native_outcomes = Counter(
            "memind_native_outcomes", "Native outcomes that Portal reported.", ["status"], registry=registry
        )
        self._late_failures = Counter(
            "memind_late_validation_failures",
            "Runs that failed validation after they ended.",
            registry=registry,
        )
        by_executor = partial(Counter, labelnames=["executor"], registry=registry)
        self._fallbacks = by_executor("memind_fallbacks", "Runs that started, and went back to Native.")
        self._input_tokens = by_executor("memind_input_tokens", "Input tokens of the runs that have ended.")
        self._output_tokens = by_executor(
            "memind_output_tokens", "Output tokens of the runs that have ended."
        )
        self._cost = by_executor("memind_cost_usd", "The cost of the ended runs whose cost is known.")
        self._unpriced = by_executor("memind_unpriced_runs", "Ended runs that used a model of unknown price.")
        waiting = Gauge("memind_backlog_commands", "Commands that wait for the writer.", registry=registry)
        waiting.set_function(backlog.__len__)
        claimable = Gauge(
            "memind_jobs_claimable", "Queued jobs that a worker could lease now.", registry=registry
        )
        claimable.set_function(engine.scheduler.claimable)
        # Not with the api's other gauges of the guard, which need the very read model that is behind.
        behind = Gauge(
            "memind_guard_behind",
            "Whether all handoff is closed because the guard's evidence is behind.",
            registry=registry,
        )
        behind.set_function(lambda: guard.state_of(engine.open.get(guard.STREAM)).is_behind)

    def instrument(
        self, command: str, send_reply: SendReply, headers: Mapping[str, str] | None
    ) -> tuple[SendReply, str | None]:
        """Start timing and tracing a command. Returns a wrapped `send_reply`, and the span's `traceparent`."""
        span, traceparent = None, None
        if tracing.is_enabled():
            span = tracing.start_span(command, "SERVER", tracing.traceparent_of(headers))
            traceparent = tracing.traceparent_of(tracing.headers(span))
        return partial(self._reply_and_measure, command, time.perf_counter(), span, send_reply), traceparent

    def on_commit(self, events: Iterable[RecordedEvent]) -> None:
        for recorded in events:
            event = recorded.event
            # A worker may report any error code as its reason, including this one.
            if isinstance(event, AttemptEnded) and event.reason == "lease_expired" and not event.by_worker:
                self._expiries.inc()
            # A declined run's executor is whatever its request said, so it must not become a label.
            elif isinstance(event, HandoffConcluded) and event.status != "declined":
                self._count_handoff(event)
            elif isinstance(event, PortalEventRecorded) and isinstance(event.event, NativeRunFinished):
                self._native_outcomes.labels(event.event.data.status).inc()
            elif isinstance(event, ValidationFailed):
                self._late_failures.inc()

    def _count_handoff(self, event: HandoffConcluded) -> None:
        if (outcome := outcomes.of_handoff(event)) and not event.proposal:
            self._handoffs.labels(event.executor, outcome.kind).inc()
        self._fallbacks.labels(event.executor).inc(event.is_fallback)
        if usage := event.usage:
            self._input_tokens.labels(event.executor).inc(usage.input_tokens)
            self._output_tokens.labels(event.executor).inc(usage.output_tokens)
            if usage.cost_usd is None:
                self._unpriced.labels(event.executor).inc()
            else:
                self._cost.labels(event.executor).inc(usage.cost_usd)

    async def report(self, broker: ReconnectingConnection, request: Msg) -> None:
        await broker.send(request.reply, generate_latest(self.registry))

    async def _reply_and_measure(
        self, command: str, started_at: float, span: Span | None, send_reply: SendReply, reply: bytes
    ) -> None:
        await send_reply(reply)
        self._seconds[command].observe(time.perf_counter() - started_at)
        if reply.startswith(b'{"error":'):
            code = decoder(Failure).decode(reply).error.code
            self._refusals.labels(command, code).inc()
            if span:
                tracing.mark_failed(span, code)
        if span:
            span.end()
