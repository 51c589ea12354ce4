"""`/metrics` for Prometheus. Anyone may read it, so it holds counts and states, and no id or content."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from memind_orchestrator.api.queries import status
from memind_orchestrator.api.queries.context import QueryContext
from memind_orchestrator.broker import internal
from memind_orchestrator.runtime import probes
from memind_schemas.errors import Refusal
from memind_schemas.health import Health
from memind_schemas.status import GetStatus, Status

_FRESH_SECONDS = 1.0


class MetricsRoute:
    """However many ask, the deployment is looked at once a second at most."""

    def __init__(self, source: QueryContext) -> None:
        self._source = source
        self._looking = asyncio.Lock()
        self._text, self._stale_at = b"", 0.0

    async def serve(self, request: web.Request) -> web.Response:
        async with self._looking:
            if time.monotonic() >= self._stale_at:
                self._text = await self._look()
                self._stale_at = time.monotonic() + _FRESH_SECONDS
        return web.Response(
            body=self._text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        )

    async def _look(self) -> bytes:
        """A part that does not answer has no figures, and its probe says so."""
        source, standing, engine = self._source, None, b""
        health = await probes.health(source.database, source.link)
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(2):
                standing = await status.get_status(GetStatus(), source)
        with suppress(Refusal):
            engine = await source.link.send_request(internal.METRICS_SUBJECT, b"", 1)
        return generate_latest(_Deployment(health, standing)) + engine


class _Deployment:
    def __init__(self, health: Health, standing: Status | None) -> None:
        self._health = health
        self._standing = standing

    def collect(self) -> Iterator[GaugeMetricFamily]:
        probed = {probe.name: probe.ok for probe in self._health.probes}
        yield _gauge("probe_up", "Whether a part answers and is current.", "probe", probed)
        if (now := self._standing) is None:
            return
        healthy = sum(worker.healthy for worker in now.fleet.workers)
        workers = {"true": healthy, "false": len(now.fleet.workers) - healthy}
        gates = {gate.gate: gate.state == "open" for gate in now.gates if gate.state != "per_run"}
        yield _gauge("jobs", "Jobs that have not ended.", "status", now.jobs)
        yield _gauge("runs", "Runs that have not ended.", "status", now.runs)
        yield _gauge("workers", "Workers heard from in the last day.", "healthy", workers)
        yield _gauge("gate_open", "Whether a gate lets any run through.", "gate", gates)
        yield _gauge("routing_mode", "The mode in force.", "mode", {now.routing.mode: 1})
        lags = {projector.name: projector.lag for projector in now.projectors}
        ages = {projector.name: projector.lag_seconds for projector in now.projectors}
        yield _gauge("projector_lag_events", "Events that a projector has not looked at.", "projector", lags)
        yield _gauge("projector_lag_seconds", "The age of the oldest such event.", "projector", ages)
        yield GaugeMetricFamily("memind_workspaces_held", "Workspaces held.", len(now.fleet.held_workspaces))
        yield GaugeMetricFamily("memind_log_position", "The position of the log's last event.", now.position)


def _gauge(name: str, meaning: str, label: str, values: Mapping[Any, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"memind_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
