"""A real worker process on a real stack."""

import hashlib
import signal

import aiohttp
import psutil
import pytest

from memind_schemas.execution import MAX_ARTIFACT_BYTES
from memind_schemas.workers import ClaimJobs, Heartbeat, Lease, StartJob
from tests.integration.worker.worker_fixture import WorkerFixture, until
from tests.support import active, eventually, new_id, paused, refused

SETTINGS = {"lease_ms": 3000}
OBEY = 'sh "$MEMIND_JOB_INSTRUCTION_FILE"'
WRITE_A_WHILE = "echo 2 >> writes; sleep 0.3; echo 2 >> writes"
WRITE_FOREVER = "touch started; while :; do echo $MEMIND_JOB_ATTEMPT >> writes; sleep 0.02; done"


@pytest.fixture(scope="module")
def stack(open_stack):
    return open_stack


@pytest.fixture
def worker_fixture(tmp_path):
    worker_fixture = WorkerFixture(tmp_path, alias=new_id())
    worker_fixture.shell_config(OBEY)
    return worker_fixture


@pytest.fixture
def start(client, worker_fixture):
    return lambda script, **terms: client.start_run(
        active(None, script, executor="command", workspace=worker_fixture.alias, **terms)
    )


async def test_a_run_changes_a_workspace_and_its_diff_feeds_the_next(stack, client, worker_fixture, start):
    async with stack.worker(worker_fixture.file):
        run = await client.wait_for_run((await start("echo working; echo hello > a.txt")).run_id)
        job = await client.get_job(run.job_id)
        diff = next(each for each in job.artifacts if each.name == "diff")
        content = await client.fetch_artifact(diff)
        second = await start('cp "$MEMIND_JOB_INPUTS_DIR/diff" seen', input_artifacts=(diff,))
        assert (run.status, (await client.wait_for_run(second.run_id)).status) == ("succeeded", "succeeded")
    assert b"+hello" in content
    assert (len(content), hashlib.sha256(content).hexdigest()) == (diff.size, diff.sha256)
    assert (worker_fixture.workspace / "seen").read_bytes() == content
    assert stack.cli("jobs", "artifact", run.job_id, "log").stdout == "working\n"
    for role in ("worker", "agent"):
        async with stack.client(role) as other:
            with refused("forbidden"):
                await other.fetch_artifact(diff)


async def test_a_retry_is_given_the_output_of_the_check_that_failed(stack, client, worker_fixture, start):
    worker_fixture.rules = {"verify": [["sh", "-c", "grep -q colour page || { echo say colour; exit 1; }"]]}
    worker_fixture.shell_config(OBEY)
    async with stack.worker(worker_fixture.file):
        run = await start(
            'touch "by-$MEMIND_JOB_ATTEMPT"; cat "$MEMIND_JOB_FEEDBACK_FILE" > page; true', max_attempts=2
        )
        assert (await client.wait_for_run(run.run_id)).status == "succeeded"
    assert sorted(path.name for path in worker_fixture.workspace.iterdir()) == ["by-2", "page"]
    assert "say colour" in (worker_fixture.workspace / "page").read_text()


async def test_native_may_run_a_task_whose_attempt_was_discarded(stack, client, worker_fixture, start):
    async with stack.worker(worker_fixture.file):
        failed = await client.wait_for_run((await start("touch half; exit 1")).run_id)
        proposal = await client.wait_for_run((await start("touch proposed", apply=False)).run_id)
    assert (failed.status, failed.native_may_run, proposal.status) == ("failed", True, "succeeded")
    assert list(worker_fixture.workspace.iterdir()) == []


async def test_a_pattern_serves_a_folder_made_after_the_worker_started(stack, client, worker_fixture):
    worker_fixture.top = {"workspaces": {"late-*": "late-*"}}
    worker_fixture.shell_config(OBEY)
    folder = worker_fixture.workspace.with_name("late-1")

    async def run():
        request = active(None, "touch made", executor="command", workspace="late-1")
        return await client.wait_for_run((await client.start_run(request)).run_id)

    async with stack.worker(worker_fixture.file):
        missing = await run()
        folder.mkdir()
        assert (await run()).status == "succeeded"
    assert (missing.status, missing.reason) == ("declined", "workspace_unavailable")
    assert (folder / "made").exists()


async def test_two_checkouts_under_one_alias_get_no_jobs(stack, client, worker_fixture, start, tmp_path):
    other = WorkerFixture(tmp_path / "other", alias=worker_fixture.alias)
    other.shell_config(OBEY)
    async with stack.worker(worker_fixture.file), stack.worker(other.file):
        run = await start("touch made")
        doctor = stack.cli("doctor", "--strict")
    assert (run.status, run.decision.closed_gates) == ("declined", ("worker_health",))
    assert doctor.returncode != 0
    assert worker_fixture.alias in doctor.stdout


async def test_a_failure_that_may_be_retried_is(stack, client, worker_fixture, start):
    async with stack.worker(worker_fixture.file):
        run = await start('[ "$MEMIND_JOB_ATTEMPT" = 2 ] || exit 75', max_attempts=2)
        assert (await client.wait_for_run(run.run_id)).status == "succeeded"
    assert (await client.get_job(run.job_id)).attempt == 2


@pytest.mark.parametrize(
    ("timeout_ms", "expected"), [(60_000, ("cancelled", "cancel_requested")), (1500, ("failed", "timeout"))]
)
async def test_a_cancel_or_a_timeout_reaches_the_process(
    stack, client, worker_fixture, start, timeout_ms, expected
):
    async with stack.worker(worker_fixture.file):
        run = await start("echo begun; " + WRITE_FOREVER, timeout_ms=timeout_ms)
        if expected[0] == "cancelled":

            async def has_progress():
                return (await client.get_job(run.job_id)).progress

            await eventually(has_progress)
            await client.cancel_run(run.run_id)
        run = await client.wait_for_run(run.run_id)
        assert ((run.status, run.reason), worker_fixture.processes()) == (expected, [])


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL])
async def test_the_agent_of_a_frozen_or_dead_worker_is_gone_before_the_next_attempt(
    stack, client, worker_fixture, start, fate
):
    async def is_retried():
        return (await client.get_job(run.job_id)).status != "running"

    async with stack.worker(worker_fixture.file) as first:
        script = f'[ "$MEMIND_JOB_ATTEMPT" = 1 ] && {{ {WRITE_FOREVER}; }}; {WRITE_A_WHILE}'
        run = await start(script, max_attempts=2)
        await worker_fixture.appeared("writes")
        first.send_signal(fate)
        await eventually(is_retried)
        assert worker_fixture.processes() == []
        async with stack.worker(worker_fixture.file):
            assert (await client.wait_for_run(run.run_id)).status == "succeeded"
        first.send_signal(signal.SIGCONT)
    assert {path.name: path.read_text() for path in worker_fixture.workspace.iterdir()} == {
        "writes": "2\n2\n"
    }
    (diff,) = (each for each in (await client.get_job(run.job_id)).artifacts if each.name == "diff")
    assert diff.attempt == 2
    assert (await client.fetch_artifact(diff)).endswith(b"+2\n+2\n")


SLOW_TO_END = """
import asyncio
from memind_orchestrator.worker.assignment import SUCCEEDED
from memind_orchestrator.worker.service import HEARTBEAT_SECONDS
from memind_orchestrator.worker.settings import AdapterSettings

class Slow:
    Settings, fenced = AdapterSettings, True

    def __init__(self, settings, sandbox):
        self.second_ended = asyncio.Event()

    async def run(self, context):
        if context.assignment.attempt == 1:
            (context.workspace / "started").touch()
            await self.second_ended.wait()
            return SUCCEEDED
        try:
            await context.unless_stopped(asyncio.sleep(4 * HEARTBEAT_SECONDS))
            return SUCCEEDED
        finally:
            self.second_ended.set()
"""


async def test_an_attempt_that_is_winding_down_does_not_doom_the_next_on_the_same_worker(
    stack, client, worker_fixture, monkeypatch
):
    async def is_retried():
        return (await client.get_job(run.job_id)).status != "running"

    worker_fixture.plug_in("slow", "Slow", SLOW_TO_END)
    monkeypatch.syspath_prepend(worker_fixture.folder)
    worker_fixture.top = {"concurrency": 2}
    worker_fixture.configure("slow")
    async with stack.worker(worker_fixture.file, PYTHONPATH=str(worker_fixture.folder)) as worker:
        run = await client.start_run(active(executor="slow", workspace=worker_fixture.alias, max_attempts=2))
        await worker_fixture.appeared("started")
        with paused(worker):
            await eventually(is_retried)
        assert (await client.wait_for_run(run.run_id)).status == "succeeded"


async def test_a_worker_that_cannot_renew_stops_its_agent(stack, client, worker_fixture, start):
    async with stack.worker(worker_fixture.file):
        run = await start(WRITE_FOREVER)
        await worker_fixture.appeared("started")
        with paused(stack.processes()["nats-server"]):
            await until(lambda: not worker_fixture.processes())
        assert (await client.wait_for_run(run.run_id)).status == "failed"


@pytest.mark.parametrize("signals", [1, 2])
async def test_a_draining_worker_finishes_its_job_and_takes_no_other(
    stack, client, worker_fixture, start, signals
):
    async def is_draining():
        return any(
            each.jobs == (run.job_id,) and not each.executors for each in (await client.get_fleet()).workers
        )

    async with stack.worker(worker_fixture.file) as worker:
        run = await start("touch started; until [ -e go ]; do sleep 0.02; done")
        queued = await start("true")
        started = await worker_fixture.appeared("started")
        worker.terminate()
        await eventually(is_draining)
        assert (await start("true")).decision.closed_gates == ("worker_health",)
        if signals == 1:
            started.with_name("go").touch()
        else:
            worker.terminate()
        run = await client.wait_for_run(run.run_id)
        await until(lambda: worker.status() == psutil.STATUS_ZOMBIE)
    assert (run.status, run.reason) == (("succeeded", None) if signals == 1 else ("failed", "worker_stopped"))
    assert (await client.get_job(queued.job_id)).attempt == 0


async def test_artifacts_move_only_under_a_live_lease_and_within_bounds(stack, client):
    async with stack.client("worker") as worker:
        await worker.heartbeat(Heartbeat("by-hand", ("by-hand",)))
        await client.start_run(active(executor="by-hand"))
        (claimed,) = (await worker.claim_jobs(ClaimJobs("by-hand", "c", ("by-hand",)))).jobs
        lease = Lease(claimed.job_id, claimed.lease_token)
        await worker.start_job(StartJob(lease.job_id, lease.lease_token))
        looks_like_a_failure = b'{"error":{"code":"not_found","message":""}}'
        stored = await worker.upload_artifact(lease, "odd", "text/html", looks_like_a_failure)
        with refused("lease_lost"):
            await worker.upload_artifact(Lease(lease.job_id, "wrong"), "log", "text/plain", b"x")
        with refused("not_found"):
            await worker.fetch_input(lease, stored)
        with refused("invalid_request", "name"):
            await worker.upload_artifact(lease, "../x", "text/plain", b"x")
    assert await client.fetch_artifact(stored) == looks_like_a_failure

    async def too_much():
        yield bytes(MAX_ARTIFACT_BYTES + 2)

    headers = {
        "Authorization": f"Bearer {stack.setting('worker_token')}",
        "Memind-Lease-Token": lease.lease_token,
    }
    url = f"{stack.setting('url')}/v1/worker/jobs/{lease.job_id}/artifacts/big"
    async with aiohttp.request("PUT", url, data=too_much(), headers=headers) as response:
        assert response.status == 413


def test_a_bad_file_is_named(stack, tmp_path):
    done = stack.cli("worker", "--config", tmp_path / "missing.toml")
    assert (done.returncode, "missing.toml" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
