"""What only the engine can measure: each command's time and outcome, and what waits in its memory."""

import time
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from nats.aio.msg import Msg
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
)

from memind_domain.handlers.engine_state import EngineState
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.engine.backlog import Backlog, SendReply
from memind_orchestrator.runtime import tracing
from memind_orchestrator.store.rows import EventRow
from memind_schemas.codec import decoder
from memind_schemas.commands import COMMANDS
from memind_schemas.errors import Failure

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class EngineMetrics:
    def __init__(self, engine: EngineState, backlog: Backlog) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        seconds = Histogram(
            "memind_command_seconds",
            "From a command's arrival at the engine to its answer, any wait that it asked for included.",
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
        waiting = Gauge("memind_backlog_commands", "Commands that wait for the writer.", registry=registry)
        waiting.set_function(backlog.__len__)
        claimable = Gauge(
            "memind_jobs_claimable", "Queued jobs that a worker could lease now.", registry=registry
        )
        claimable.set_function(engine.scheduler.claimable)

    def timing(
        self, command: str, answer: SendReply, headers: Mapping[str, str] | None
    ) -> tuple[SendReply, str | None]:
        """An answer that also takes the measurements, and the `traceparent` of the command's span."""
        span = (
            tracing.start_span(command, "SERVER", tracing.traceparent_of(headers))
            if tracing.is_enabled()
            else None
        )
        trace = tracing.traceparent_of(tracing.headers(span)) if span else None
        return partial(self._answer, command, time.perf_counter(), span, answer), trace

    def note(self, rows: Iterable[EventRow]) -> None:
        self._expiries.inc(sum(_is_expiry(row) for row in rows if row.actor == "engine"))

    async def report(self, link: ReconnectingConnection, question: Msg) -> None:
        await link.send(question.reply, generate_latest(self._registry))

    async def _answer(
        self, command: str, since: float, span: "Span | None", answer: SendReply, reply: bytes
    ) -> None:
        await answer(reply)
        self._seconds[command].observe(time.perf_counter() - since)
        if reply.startswith(b'{"error":'):
            code = decoder(Failure).decode(reply).error.code
            self._refusals.labels(command, code).inc()
            if span:
                tracing.mark_failed(span, code)
        if span:
            span.end()


def _is_expiry(row: EventRow) -> bool:
    return row.stream.startswith("job/") and b'"reason":"lease_expired"' in row.body
