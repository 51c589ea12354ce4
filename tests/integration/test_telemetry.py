"""Prometheus metrics, alert rules, logs and traces."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client.parser import text_string_to_metric_families

from memind_schemas.workers import ClaimJobs, Heartbeat, StartJob
from tests.integration.worker.worker_fixture import WorkerFixture
from tests.support import ACTIVE_ROUTING, OPEN_GATES, active, eventually, observing, paused, refused

ROOT = Path(__file__).parents[2]
PROMTOOL = Path(sys.executable).with_name("promtool")
SETTINGS = {"lease_ms": 500}


@pytest.fixture(scope="module")
def stack(open_stack):
    return open_stack


async def scrape(http):
    text = await (await http.get("/metrics", headers={"Authorization": ""})).text()
    families = text_string_to_metric_families(text)
    return text, {
        (each.name, *each.labels.values()): each.value for family in families for each in family.samples
    }


async def test_metrics_count_what_happens_and_hold_nothing_private(stack, client, http):
    async with stack.client("worker") as worker:
        await worker.heartbeat(Heartbeat("SECRET-worker", ("aider",)))
        lost = await client.start_run(active("SECRET-run", "SECRET task", user="SECRET-user"))
        (claimed,) = (await worker.claim_jobs(ClaimJobs("SECRET-worker", "c", ("aider",)))).jobs
        await worker.start_job(StartJob(claimed.job_id, claimed.lease_token))
    await client.wait_for_run(lost.run_id)
    for _ in range(3):
        await client.start_run(active(workspace="SECRET-site"))
    with refused("not_found"):
        await client.cancel_run("SECRET-unknown")
    await client.list_jobs()

    text, figures = await scrape(http)
    expected = {
        ("memind_jobs", "queued"): 3,
        ("memind_jobs_claimable",): 1,
        ("memind_leases_expired_total",): 1,
        ("memind_workers", "true"): 1,
        ("memind_gate_open", "routing"): 1,
        ("memind_probe_up", "engine"): 1,
        ("memind_projector_lag_events", "jobs"): 0,
        ("memind_command_seconds_count", "run.start"): 4,
        ("memind_refusals_total", "not_found", "run.cancel"): 1,
    }
    assert {key: figures.get(key) for key in expected} == expected
    assert "SECRET" not in text
    assert subprocess.run([PROMTOOL, "check", "metrics"], input=text, text=True).returncode == 0  # noqa: ASYNC221


async def test_metrics_show_a_part_that_is_down(stack, client, http):
    async def shows_it():
        _, figures = await scrape(http)
        return (
            not figures["memind_probe_up", "projector:runs"]
            and figures["memind_projector_lag_events", "runs"]
        )

    with paused(stack.processes()["projector runs"]):
        await client.start_run(observing())
        await eventually(shows_it)


def test_the_alert_rules_fire_when_they_should():
    for arguments in (
        ["check", "rules", "ops/alerts.yml"],
        ["test", "rules", "tests/integration/alerts_test.yml"],
    ):
        done = subprocess.run([PROMTOOL, *arguments], cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_every_log_line_is_json_with_an_action(stack):
    entries = [json.loads(line) for line in stack.log_file.read_text().splitlines()]
    assert entries
    assert all({"time", "level", "service", "action"} <= entry.keys() for entry in entries)


async def test_one_trace_goes_from_the_caller_through_api_and_engine_to_the_worker(
    new_stack, tmp_path, monkeypatch
):
    exports = []

    async def collect(request):
        exports.append(ExportTraceServiceRequest.FromString(await request.read()))
        return web.Response()

    def spans(trace_id):
        return {
            span.span_id: span
            for export in exports
            for resource in export.resource_spans
            for span in resource.scope_spans[0].spans
            if int.from_bytes(span.trace_id) == trace_id
        }

    def span_ancestry(trace_id):
        known = spans(trace_id)
        span, names = next((span for span in known.values() if span.name == "worker.complete"), None), []
        while span:
            names.insert(0, span.name)
            span = known.get(span.parent_span_id)
        return names

    collector = web.Application()
    collector.router.add_post("/v1/traces", collect)
    worker_fixture = WorkerFixture(tmp_path / "rig")
    worker_fixture.shell_config("cat $MEMIND_JOB_INSTRUCTION_FILE")
    async with TestServer(collector) as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.port}")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
        stack = await asyncio.to_thread(new_stack, **OPEN_GATES)
        async with (
            stack.client("admin") as admin,
            stack.client(nats=False) as portal,
            stack.worker(worker_fixture.file),
        ):
            await admin.set_routing(ACTIVE_ROUTING)
            for client, first in ((portal, ["POST /v1/runs"]), (admin, [])):
                with TracerProvider().get_tracer("portal").start_as_current_span("task") as task:
                    request = active(None, "SECRET task", user="SECRET", executor="command", workspace="site")
                    await client.start_run(request)
                trace_id, expected = (
                    task.get_span_context().trace_id,
                    [*first, "run.start", "job command", "worker.complete"],
                )
                await eventually(
                    lambda trace_id=trace_id, expected=expected: span_ancestry(trace_id) == expected
                )
        await asyncio.to_thread(stack.stop)
    assert b"SECRET" not in b"".join(export.SerializeToString() for export in exports)
