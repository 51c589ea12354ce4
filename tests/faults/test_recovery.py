"""All data but the log can be rebuilt from the log, and the log can be restored from a backup."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager

import pytest
import zstandard

from memind_orchestrator.runtime.process import background
from memind_projections.registry import PROJECTIONS
from memind_projections.runs import RunsProjection
from memind_schemas import feeds
from memind_schemas.commands import RECORD_PORTAL_EVENT
from memind_schemas.subjects import PROJECTION_STREAM
from memind_schemas.workers import ClaimJobs, CompleteJob, Heartbeat, StartJob
from tests.support import (
    ACTIVE_ROUTING,
    OPEN_GATES,
    active,
    database_of,
    eventually,
    extra_process,
    new_id,
    observing,
    paused,
    refused,
    take,
    wait_until_published,
)

SETTINGS = OPEN_GATES
TABLES = [f"memind_orchestrator.{table}" for kind in PROJECTIONS.values() for table in kind.tables]


@pytest.fixture(scope="module")
def stack(own_stack):
    """The tests share it. Each one damages it, and leaves it repaired."""
    asyncio.run(mixed_traffic(own_stack))
    return own_stack


async def start_run_and_job(stack, run_id):
    """Start an active run and its job. Returns the job's id and its lease token."""
    async with stack.client() as client, stack.client("worker") as worker:
        await worker.heartbeat(Heartbeat("w1", ("aider",)))
        await client.start_run(active(run_id))
        (job,) = (await worker.claim_jobs(ClaimJobs("w1", new_id(), ("aider",), 1, 0))).jobs
        await worker.start_job(StartJob(job.job_id, job.lease_token))
    return job.job_id, job.lease_token


async def complete(stack, lease):
    async with stack.client("worker") as worker:
        await worker.complete_job(CompleteJob(*lease, "succeeded"))


async def mixed_traffic(stack):
    async with stack.client("admin") as admin:
        await admin.set_routing(ACTIVE_ROUTING)
        for run_id in ("done", "deleted"):
            await complete(stack, await start_run_and_job(stack, run_id))
        await admin.start_run(active("declined", portal_gate_open=False))
        runs = await asyncio.gather(*(admin.start_run(observing(f"shadow-{n}")) for n in range(60)))
        for n, run in enumerate(runs):
            event = {
                "version": "orchestrator-event-v1",
                "eventId": f"e{n}",
                "runId": run.run_id,
                "type": "workflow_shadow_completed" if n % 7 else "workflow_shadow_failed",
                "timestamp": run.created_at.isoformat(),
                "data": {"taskType": "page_data", "latencyMs": n, "sessionBucket": n},
            }
            await admin.send_json(RECORD_PORTAL_EVENT, json.dumps(event).encode())
        for run_id in ("deleted", "shadow-3", "shadow-40"):
            await admin.delete_run(run_id)


async def answers(stack):
    async with stack.client("admin") as admin:
        with refused("run_deleted"):
            await admin.get_run("deleted")
        shadow = await admin.shadow_metrics()
        return (
            (await admin.list_runs(limit=1000)).runs,
            (await admin.list_jobs(limit=1000)).jobs,
            await admin.get_routing(),
            (shadow.total, shadow.failed, shadow.latency_p95_ms),
        )


@asynccontextmanager
async def jetstream(stack):
    async with stack.client() as client:
        yield (await client.nats.connection()).jetstream()


async def streamed(stack):
    """The stream's identity, and the last state that it holds for each run."""
    await wait_until_published(stack)
    async with jetstream(stack) as js:
        info = await js.stream_info(PROJECTION_STREAM, subjects_filter="memind.proj.runs.*")
        last = [
            json.loads((await js.get_last_msg(PROJECTION_STREAM, each)).data) for each in info.state.subjects
        ]
    return info.config.description, {update["key"]: update["state"] for update in last}


async def updates_sent(stack):
    await wait_until_published(stack)
    async with jetstream(stack) as js:
        info = await js.stream_info(PROJECTION_STREAM, subjects_filter="memind.proj.runs.*")
    return info.config.description, sum(info.state.subjects.values())


def cli(stack, *arguments):
    return asyncio.to_thread(stack.cli, *arguments)


async def test_the_log_verifies_after_erasure_and_a_deleted_run_replays_as_its_tombstone(stack, admin):
    verdict = json.loads(stack.cli("audit", "verify", "--json").stdout)
    assert (verdict["intact"], verdict["erased"] > 10) == (True, True)
    deleted, done = await admin.replay_run("deleted"), await admin.replay_run("done")
    assert (deleted.run, deleted.jobs, deleted.erased.facts) == (None, [], {"outcome": "succeeded"})
    assert [each.type for each in deleted.timeline if each.type != "stream_erased"] == [
        each.type for each in done.timeline
    ]
    assert "edit the site" not in stack.cli("audit", "export", "--run", "deleted", "--private").stdout
    assert "edit the site" in stack.cli("audit", "export", "--run", "done", "--private").stdout


async def test_a_replay_shows_the_routing_and_the_gates_that_decided_a_handoff(stack, admin, tmp_path):
    handoff = (await admin.replay_run("declined")).handoff
    assert (handoff.gating.routing_version, handoff.decision.closed_gates) == (1, ("portal_gate",))
    assert [(rule.type, rule.actor) for rule in handoff.rules] == [
        ("gates_configured", "engine"),
        ("routing_set", "admin"),
    ]
    stack.cli("audit", "export", "--run", "declined", "-o", tmp_path / "run")
    printed = stack.cli("audit", "replay", "declined", "--file", tmp_path / "run").stdout
    assert "Handoff refused under routing version 1\n  closed: portal_gate: " in printed


async def test_check_finds_a_wrong_row_and_a_rebuild_repairs_it_without_publishing_updates(stack, admin, db):
    before = await answers(stack), await updates_sent(stack), await admin.audit_head()
    assert stack.cli("projections", "check").returncode == 0
    await db.execute("update memind_orchestrator.runs set status = 'failed' where key = 'done'")
    done = stack.cli("projections", "check")
    assert (done.returncode, "runs: 1 rows missing, 1 unexpected" in done.stdout) == (1, True)

    assert stack.cli("projections", "rebuild", "ALL").returncode == 0
    assert stack.cli("projections", "check").returncode == 0
    assert (await answers(stack), await updates_sent(stack), await admin.audit_head()) == before
    assert await db.fetchval("select count(*) from pg_namespace where nspname like 'memind%'") == 1


async def test_check_compares_what_a_compressed_state_holds(stack, db):
    set_state = "update memind_orchestrator.runs set state = $1 where key = 'done'"
    snapshot = await RunsProjection().get(db, "done")
    for content, status in (snapshot.replace(b"succeeded", b"cancelled"), 1), (snapshot, 0):
        await db.execute(set_state, zstandard.compress(content))  # as another release might write it
        assert stack.cli("projections", "check", "runs").returncode == status


async def test_reads_and_writes_go_on_through_a_rebuild_and_a_check(stack):
    async def traffic():
        async with stack.client() as client:
            while True:
                run = await client.start_run(observing())
                assert (await client.get_run(run.run_id)).position == run.position
                assert (await client.get_run("done", consistency="eventual")).status == "succeeded"
                await client.delete_run(run.run_id)
                await asyncio.sleep(0.05)

    async with background(traffic()):
        for verb in ("rebuild", "check"):
            done = await cli(stack, "projections", verb, "all")
            assert done.returncode == 0, done


async def test_a_killed_rebuild_does_no_damage_and_can_be_resumed(stack, db):
    def rebuilt_to():
        found = json.loads(stack.cli("projections", "status", "--json").stdout)["projections"]
        return next(each["rebuiltTo"] for each in found if each["name"] == "runs")

    before = await answers(stack)
    async with db.transaction():
        await db.execute("lock memind_orchestrator.runs in access share mode")  # as a backup does
        with extra_process(stack, "projections", "rebuild", "runs"):
            await eventually(lambda: "swap_delayed" in stack.log_file.read_text())
            assert await answers(stack) == before
    assert rebuilt_to() > 0
    assert stack.cli("projections", "rebuild", "runs").returncode == 0
    assert (rebuilt_to(), await answers(stack)) == (None, before)


async def test_a_projector_whose_version_changed_rebuilds_itself(stack, db):
    before = await answers(stack), await updates_sent(stack)
    with paused(stack.processes()["projector runs"]):
        await db.execute(
            "update memind_orchestrator.checkpoints set version = 0 where name = 'runs';"
            "alter table memind_orchestrator.runs rename state to old_state"
        )
    assert (await answers(stack), await updates_sent(stack)) == before
    assert "projection_rebuilding" in stack.log_file.read_text()


@pytest.mark.parametrize("lost", [{"read models"}, {"jetstream"}, {"read models", "jetstream"}], ids=str)
async def test_lost_read_models_and_streams_are_rebuilt_identically(stack, lost):
    before, (identity, states) = await answers(stack), await streamed(stack)
    projectors = [process for name, process in stack.processes().items() if name.startswith("projector")]
    if "read models" in lost:
        async with database_of(stack) as db:
            await db.execute(f"drop table {', '.join(TABLES)}")
        for projector in projectors:
            projector.kill()
    stack.stop()
    if "jetstream" in lost:
        (directory,) = stack.data_dir.rglob("jetstream")
        shutil.rmtree(directory)
    stack.start()
    assert await answers(stack) == before

    async def republished():
        async with jetstream(stack) as js:
            info = await js.stream_info(PROJECTION_STREAM, subjects_filter="memind.proj.runs.*")
        return len(info.state.subjects or ()) == len(states)

    await eventually(republished)
    identity_now, states_now = await streamed(stack)
    assert (states_now, identity_now == identity) == (states, "jetstream" not in lost)


async def test_a_backup_taken_with_runs_in_flight_is_restored_and_they_finish(stack, tmp_path):
    async def traffic():
        async with stack.client() as client:
            while True:
                await client.start_run(observing())
                await asyncio.sleep(0.05)

    backup, lease = tmp_path / "backup", await start_run_and_job(stack, "in-flight")
    async with background(traffic()):
        assert (await cli(stack, "backup", backup)).returncode == 0
    async with stack.client("admin") as admin:
        await admin.start_run(observing("after-the-backup"))
        anchor = await admin.audit_head()
    identity, _ = await streamed(stack)
    restore = "restore", "--data-dir", stack.data_dir
    assert "stop it" in stack.cli(*restore, backup, "--replace").stderr

    stack.stop()
    assert "--replace" in stack.cli(*restore, backup).stderr
    (cut := tmp_path / "cut").write_bytes(backup.read_bytes()[:-500])
    assert "pg_restore: error" in stack.cli(*restore, cut, "--replace").stderr
    assert stack.cli(*restore, backup, "--replace").returncode == 0
    stack.start()

    async with stack.client() as client:
        with refused("not_found"):
            await client.get_run("after-the-backup")
        await complete(stack, lease)
        async with client.subscribe(feeds.RUNS, "in-flight", from_current=True) as updates:
            assert (await take(updates, 1))[0].state.status == "succeeded"
    identity_now, states = await streamed(stack)
    assert (identity_now == identity, "done" in states, "after-the-backup" in states) == (False, True, False)
    assert [stack.cli(*verb).returncode for verb in (["audit", "verify"], ["projections", "check"])] == [0, 0]
    assert stack.cli("audit", "verify", "--anchor", anchor).returncode == 1


async def test_the_projection_stream_is_recreated_if_its_hashes_do_not_match_the_log(stack, client, nats_as):
    run = await client.start_run(observing())
    identity, _ = await streamed(stack)
    update = json.dumps({"key": "lost", "position": run.position, "revision": 3, "state": None}).encode()
    js = (await nats_as("streams")).jetstream()
    await js.publish("memind.proj.runs.lost", update, headers={"Memind-Log-Hash": "0" * 64})
    stack.processes()["projector runs"].terminate()

    async def recreated():
        async with database_of(stack) as db:
            sql = "select stream_id from memind_orchestrator.projectors where name = 'runs'"
            return await db.fetchval(sql) != identity

    await eventually(recreated)
    _, states = await streamed(stack)
    assert ("lost" in states, run.run_id in states) == (False, True)
