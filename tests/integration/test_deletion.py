"""Deletion, purge and retention erase a run's content everywhere, and keep the chain intact."""

import asyncio
import json
import subprocess

import asyncpg
import pytest

from memind_domain import job
from memind_orchestrator.local import programs
from memind_orchestrator.store import artifacts
from memind_schemas import feeds
from memind_schemas.workers import CompleteJob, Lease, ReportProgress
from tests.support import (
    active,
    claim_and_start,
    database_of,
    eventually,
    observing,
    refused,
    take,
    wait_until_published,
)

MARKER = "the-marker-of-a-secret"
_WAITING = "select count(*) from pg_locks where not granted"


@pytest.fixture(scope="module")
def stack(open_stack):
    return open_stack


async def finish(worker, run):
    lease = await claim_and_start(worker, run)
    await worker.report_progress(ReportProgress(*lease, 1, message=MARKER))
    diff = await worker.upload_artifact(Lease(*lease), "diff", "text/x-diff", MARKER.encode())
    await worker.complete_job(CompleteJob(*lease, "succeeded", artifacts=(diff,)))
    return diff


def marker_is_stored(stack):
    postgres = programs.find("postgres")
    argv = [postgres.path.with_name("pg_dump"), stack.setting("database_url")]
    stored = subprocess.run(argv, env=postgres.environment, capture_output=True, check=True).stdout
    stored += b"".join(file.read_bytes() for file in (stack.data_dir / "nats").rglob("*.blk"))
    return MARKER.encode() in stored or MARKER.encode().hex().encode() in stored


async def test_a_deleted_run_leaves_its_content_nowhere_and_the_evidence_unchanged(stack, client, worker, db):
    request = active(instruction=f"do {MARKER}", user=MARKER)
    run = await client.start_run(request)
    with refused("run_not_terminal", "waiting"):
        await client.delete_run(run.run_id)
    diff = await finish(worker, run)
    await wait_until_published(stack)
    assert marker_is_stored(stack)

    async with (
        client.subscribe(feeds.RUNS, run.run_id) as runs,
        client.subscribe(feeds.JOBS, run.job_id) as jobs,
    ):
        assert [(await client.delete_run(run.run_id)).deleted for _ in range(2)] == [True, False]
        assert [update.state for update in await take(runs, 1) + await take(jobs, 1)] == [None, None]
    assert not marker_is_stored(stack)
    for call, argument in [
        (client.get_run, run.run_id),
        (client.run_events, run.run_id),
        (client.get_job, run.job_id),
        (client.job_events, run.job_id),
        (client.start_run, request),
        (client.withdraw_run, run.run_id),
    ]:
        with refused("run_deleted"):
            await call(argument)
    with refused("not_found"):
        await client.fetch_artifact(diff)
    assert run.run_id not in [each.run_id for each in (await client.list_runs()).runs]
    kept = await db.fetch(
        "select type, body from memind_orchestrator.events where stream like '%' || $1 and body is not null",
        run.run_id,
    )
    assert {(row["type"], b"succeeded" in row["body"]) for row in kept} == {
        ("handoff_concluded", True),
        ("stream_erased", True),
        ("stream_erased", False),
    }
    assert stack.cli("audit", "verify").returncode == 0


async def test_an_upload_that_races_a_deletion_leaves_nothing(stack, client, worker, db):
    async def is_done_or_blocked():
        return upload.done() or await db.fetchval(_WAITING) > 1

    run = await client.start_run(active())
    diff = await finish(worker, run)
    stream = job.stream_of(run.job_id)
    async with database_of(stack) as stall, database_of(stack) as api:
        # Lock the artifact, so that the erasure blocks half-way.
        async with stall.transaction():
            await stall.execute(
                "select from memind_orchestrator.artifacts where stream = $1 for update", stream
            )
            deletion = asyncio.create_task(client.delete_run(run.run_id))
            await eventually(lambda: db.fetchval(_WAITING))
            upload = asyncio.create_task(artifacts.put(api, diff.job_id, "ab" * 32, MARKER.encode()))
            await eventually(is_done_or_blocked)
        await asyncio.gather(deletion, upload)
    assert await artifacts.get(db, diff.job_id, "ab" * 32) is None


async def test_an_artifact_that_was_changed_in_the_database_is_not_served(client, worker, http, db):
    diff = await finish(worker, await client.start_run(active()))
    await db.execute(
        "update memind_orchestrator.artifacts set content = 'forged' where stream = $1",
        job.stream_of(diff.job_id),
    )
    response = await http.get(f"/v1/executor-jobs/{diff.job_id}/artifacts/{diff.sha256}")
    assert (response.status, "were changed" in await response.text()) == (500, True)


async def test_the_database_blanks_nothing_without_a_tombstone(client, db):
    run = await client.start_run(observing())
    blank = """
    update memind_orchestrator.events set body = null, body_digest = sha256(body), erased_by = position + 1
    where position = $1
    """
    with pytest.raises(asyncpg.InsufficientPrivilegeError, match="tombstone"):
        await db.execute(blank, run.position - 1)


async def test_a_purge_is_a_dry_run_unless_applied_and_spares_live_and_recent_runs(
    stack, client, worker, http
):
    live = await client.start_run(active())
    ended = await asyncio.gather(*(client.start_run(observing()) for _ in range(600)))
    assert (await client.purge_runs(older_than_days=1, apply=True)).matched == 0
    dry = await (await http.post("/v1/maintenance/purge-terminal-runs", json={"olderThanDays": 0})).json()
    assert (dry["applied"], dry["deleted"], len(dry["runIds"]), dry["matched"] >= 600) == (
        False,
        0,
        500,
        True,
    )
    assert await client.get_run(ended[0].run_id)

    purged = json.loads(stack.cli("runs", "purge", "--older-than-days", 0, "--apply", "--json").stdout)
    assert purged["deleted"] == dry["matched"]
    assert [run.run_id for run in (await client.list_runs()).runs] == [live.run_id]
    assert [job.job_id for job in (await client.list_jobs()).jobs] == [live.job_id]


async def test_retention_erases_runs_as_they_age(new_stack):
    async with (
        new_stack(retention_days=1 / 86_400).client() as client,
        client.subscribe(feeds.RUNS) as updates,
    ):
        await client.start_run(observing())
        while (await take(updates, 1))[0].state is not None:
            pass
        assert (await client.list_runs()).runs == []
