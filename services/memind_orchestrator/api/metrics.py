"""`/metrics` for Prometheus. It needs no token, so it exposes only counts and states, never ids or content."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from memind_orchestrator import probes
from memind_orchestrator.api.queries import status, webhooks
from memind_orchestrator.api.queries.context import QueryContext
from memind_orchestrator.broker import internal
from memind_orchestrator.reports import canary
from memind_schemas.canary import CanaryVerdict
from memind_schemas.errors import Refusal
from memind_schemas.health import Health
from memind_schemas.status import GetStatus, Status
from memind_schemas.webhooks import ListWebhooks, Webhook

_CACHE_SECONDS = 1.0


class MetricsRoute:
    """Serves the metrics, and caches them for a second so that scrapes cannot overload the deployment."""

    def __init__(self, context: QueryContext) -> None:
        self._context = context
        self._collecting = asyncio.Lock()
        self._text, self._stale_at = b"", 0.0

    async def serve(self, request: web.Request) -> web.Response:
        async with self._collecting:
            if time.monotonic() >= self._stale_at:
                self._text = await self._collect()
                self._stale_at = time.monotonic() + _CACHE_SECONDS
        return web.Response(
            body=self._text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        )

    async def _collect(self) -> bytes:
        """A service that does not answer contributes no metrics, and its `probe_up` is 0."""
        context, current, verdict, engine = self._context, None, None, b""
        health = await probes.health(context.database, context.broker)
        endpoints: list[Webhook] = []
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(2):
                current = await status.get_status(GetStatus(), context)
                endpoints = (await webhooks.list_webhooks(ListWebhooks(), context)).webhooks
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(1):
                verdict = await canary.verdict(context.database)
        with suppress(Refusal):
            engine = await context.broker.send_request(internal.METRICS_SUBJECT, b"", 1)
        deliveries = generate_latest(_WebhookCollector(endpoints))
        return generate_latest(_StatusCollector(health, current, verdict)) + engine + deliveries


class _StatusCollector:
    """A Prometheus collector that turns the health probes, the status and the canary's verdict into gauges."""

    def __init__(self, health: Health, current: Status | None, verdict: CanaryVerdict | None) -> None:
        self._health = health
        self._status = current
        self._verdict = verdict

    def collect(self) -> Iterator[GaugeMetricFamily]:
        probes_up = {probe.name: probe.ok for probe in self._health.probes}
        yield _gauge("probe_up", "Whether a part answers and is current.", "probe", probes_up)
        if self._verdict:
            yield from _canary_gauges(self._verdict)
        if (current := self._status) is None:
            return
        healthy = current.fleet.healthy_count
        workers = {"true": healthy, "false": current.fleet.worker_count - healthy}
        gates = {gate.gate: gate.state == "open" for gate in current.gates if gate.state != "per_run"}
        yield _gauge("jobs", "Jobs that have not ended.", "status", current.jobs)
        yield _gauge("runs", "Runs that have not ended.", "status", current.runs)
        yield _gauge("workers", "Workers heard from in the last day.", "healthy", workers)
        yield _gauge("gate_open", "Whether a gate lets any run through.", "gate", gates)
        yield _gauge("routing_mode", "The mode in force.", "mode", {current.routing.mode: 1})
        lags = {projector.name: projector.lag for projector in current.projectors}
        ages = {projector.name: projector.lag_seconds for projector in current.projectors}
        yield _gauge("projector_lag_events", "Events that a projector has not looked at.", "projector", lags)
        yield _gauge("projector_lag_seconds", "The age of the oldest such event.", "projector", ages)
        yield GaugeMetricFamily(
            "memind_workspaces_held", "Workspaces held.", len(current.fleet.held_workspaces)
        )
        yield GaugeMetricFamily(
            "memind_restore_unfinished", "Whether a restore waits for an operator.", current.routing.restoring
        )
        yield GaugeMetricFamily(
            "memind_runs_in_doubt", "Runs that may have run before a restore.", current.runs_in_doubt
        )
        yield GaugeMetricFamily(
            "memind_log_position", "The position of the log's last event.", current.position
        )


def _canary_gauges(verdict: CanaryVerdict) -> Iterator[GaugeMetricFamily]:
    verdicts = GaugeMetricFamily(
        "memind_canary_verdict", "Each executor's verdict.", labels=["executor", "verdict"]
    )
    for each in verdict.executors:
        verdicts.add_metric([each.executor, each.verdict], 1)
    yield verdicts
    tripped = {each.executor: each.guard.tripped_at is not None for each in verdict.executors}
    yield _gauge("guard_tripped", "Whether the guard has closed handoff to an executor.", "executor", tripped)


class _WebhookCollector:
    """A Prometheus collector for the state of each endpoint's deliveries."""

    def __init__(self, endpoints: list[Webhook]) -> None:
        self._endpoints = endpoints

    def collect(self) -> Iterator[GaugeMetricFamily]:
        pending = {each.name: each.pending for each in self._endpoints}
        failing = {each.name: each.last_error is not None for each in self._endpoints}
        yield _gauge("webhook_pending", "Messages that a receiver has not accepted.", "webhook", pending)
        yield _gauge("webhook_failing", "Whether a pending message has failed.", "webhook", failing)


def _gauge(name: str, meaning: str, label: str, values: Mapping[Any, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"memind_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
