"""A job's live output on a real stack. The tests send the worker's requests themselves."""

import asyncio
from contextlib import aclosing
from datetime import timedelta

import aiohttp
import pytest

from memind_orchestrator.client import Client
from memind_orchestrator.store import job_output
from memind_schemas.output import MAX_BATCH_BYTES, OutputBatch, OutputEnd, OutputGap, OutputText
from memind_schemas.workers import CompleteJob, Lease
from tests.integration.test_sse import next_event
from tests.support import active, claim_and_start, database_of, eventually, new_id, refused, take


@pytest.fixture(scope="module")
def stack(open_stack):
    return open_stack


@pytest.fixture
async def run(client, worker):
    return await client.start_run(active(workspace=new_id()))


@pytest.fixture
async def lease(worker, run):
    return Lease(*await claim_and_start(worker, run))


async def complete(worker, lease, *artifacts):
    await worker.complete_job(CompleteJob(lease.job_id, lease.lease_token, "succeeded", artifacts=artifacts))


async def so_far(client, lease, cursor=None):
    return [event async for event in client.job_output(lease.job_id, cursor=cursor, follow=False)]


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, OutputText))


async def stored_rows(db, lease):
    query = "select count(*) from memind_orchestrator.job_output where stream = $1"
    return await db.fetchval(query, f"job/{lease.job_id}")


async def test_a_follower_gets_each_batch_once_and_then_the_status(client, worker, lease):
    async with aclosing(client.job_output(lease.job_id)) as events:
        await worker.append_output(lease, OutputBatch(0, "é\0\n\n"))
        (first,) = await take(events, 1)
        for batch in (OutputBatch(0, "é\0\n\n"), OutputBatch(0, "é\0\n\nmore"), OutputBatch(0, "é")):
            await worker.append_output(lease, batch)
        await worker.append_output(lease, OutputBatch(9, "", last=True))
        await worker.append_output(lease, OutputBatch(9, "after the last"))
        await complete(worker, lease)
        second, end = [event async for event in events]
    assert (first.attempt, first.text, second.text, end.status) == (1, "é\0\n\n", "more", "succeeded")
    assert await so_far(client, lease, first.cursor) == [second, end]
    assert await so_far(client, lease, end.cursor) == [end]


async def test_the_last_event_id_resumes_a_stream(http, worker, lease):
    path = f"/v1/executor-jobs/{lease.job_id}/output"
    await worker.append_output(lease, OutputBatch(0, "one"))
    async with http.get(path) as stream:
        first = await next_event(stream, "text")
    await worker.append_output(lease, OutputBatch(3, "two"))
    async with http.get(path, params={"cursor": "1-0-0"}, headers={"Last-Event-ID": first.cursor}) as stream:
        assert (await next_event(stream, "text")).data["text"] == "two"
        await complete(worker, lease)
        assert (await next_event(stream, "gap")).data["skippedBytes"] is None
        assert (await next_event(stream, "end")).data["status"] == "succeeded"
        assert await stream.read() == b""


async def test_a_flood_keeps_its_latest_output_and_says_what_was_cut(client, worker, lease, db):
    for number in range(80):
        await worker.append_output(lease, OutputBatch(number * MAX_BATCH_BYTES, "x" * MAX_BATCH_BYTES))
    await worker.append_output(lease, OutputBatch(80 * MAX_BATCH_BYTES + 5, "the last line"))
    cut, *middle, skipped, last, end = await so_far(client, lease)
    assert cut.skipped_bytes + len(text_of(middle)) == 80 * MAX_BATCH_BYTES
    assert abs(len(text_of(middle)) - job_output.MAX_ATTEMPT_BYTES) <= MAX_BATCH_BYTES
    assert (skipped.skipped_bytes, last.text, end.status) == (5, "the last line", "running")


async def test_an_ended_attempt_is_read_from_its_artifacts(stack, client, worker, lease):
    log = "a" + "€" * 50_000
    await worker.append_output(lease, OutputBatch(0, "a"))
    checks = await worker.upload_artifact(lease, "checks", "text/plain", b"\x1b[1mpassed\xff")
    await complete(
        worker, lease, checks, await worker.upload_artifact(lease, "log", "text/plain", log.encode())
    )
    first, *rest = await so_far(client, lease)
    assert text_of([first, *rest]) == log + "\n\x1b[1mpassed\ufffd"
    assert await so_far(client, lease, first.cursor) == rest
    printed = stack.cli("jobs", "logs", lease.job_id)
    assert (printed.stdout, printed.stderr) == (log + "\n\\x1b[1mpassed\ufffd\n", "--- job succeeded ---\n")


async def test_output_is_deleted_only_some_time_after_its_job_has_ended(client, worker, lease, db):
    await worker.append_output(lease, OutputBatch(0, "text"))
    first, _ = await so_far(client, lease)
    assert lease.job_id not in await job_output.expired_jobs(db, timedelta(0))
    await complete(worker, lease)
    assert lease.job_id not in await job_output.expired_jobs(db)
    assert lease.job_id in await job_output.expired_jobs(db, timedelta(0))
    await job_output.delete(db, lease.job_id)
    with refused("cursor_expired"):
        await so_far(client, lease, first.cursor)
    assert [type(event) for event in await so_far(client, lease)] == [OutputEnd]


async def test_erasure_takes_the_output_and_any_write_that_races_it(stack, client, worker, run, lease, db):
    await worker.append_output(lease, OutputBatch(0, "private"))
    await complete(worker, lease)
    async with database_of(stack) as writer, writer.transaction():
        await job_output.append(writer, lease.job_id, 1, 7, b"authorised before the job ended", False)
        deletion = asyncio.create_task(client.delete_run(run.run_id))
        await eventually(lambda: db.fetchval("select count(*) from pg_locks where not granted"))
    await deletion
    await job_output.append(db, lease.job_id, 1, 100, b"authorised before the job ended", False)
    assert await stored_rows(db, lease) == 0
    with refused("run_deleted"):
        await so_far(client, lease)


async def test_only_a_live_lease_writes_and_only_a_service_reads(stack, client, admin, worker, lease, db):
    batch = OutputBatch(0, "text")
    with refused("lease_lost"):
        await worker.append_output(Lease(lease.job_id, "another"), batch)
    with refused("forbidden"):
        await admin.append_output(lease, batch)
    with refused("too_large"):
        await worker.append_output(lease, OutputBatch(0, "€" * MAX_BATCH_BYTES))
    await complete(worker, lease)
    with refused("lease_lost"):
        await worker.append_output(lease, batch)
    assert await stored_rows(db, lease) == 0

    people = [await admin.issue_token(f"p{new_id()}", role) for role in ("auditor", "reviewer")]
    for token in (stack.setting("worker_token"), stack.setting("agent_token"), *people):
        async with Client(token=token, url=stack.setting("url")) as other:
            with refused("forbidden"):
                await so_far(other, lease)
    async with aiohttp.request(
        "GET", f"{stack.setting('url')}/v1/executor-jobs/{lease.job_id}/output"
    ) as reply:
        assert reply.status == 401


async def test_a_revoked_token_ends_its_stream(stack, admin, worker, lease):
    name = f"p{new_id()}"
    await worker.append_output(lease, OutputBatch(0, "text"))
    async with Client(token=await admin.issue_token(name, "admin"), url=stack.setting("url")) as person:
        events = person.job_output(lease.job_id)
        await take(events, 1)
        await admin.revoke_token(name)
        with refused("unauthorized"):
            await take(events, 1)


async def test_a_bad_request_names_its_cause(client, lease):
    with refused("not_found", "jobId"):
        await so_far(client, Lease(new_id(), "x"))
    with refused("invalid_request", "cursor"):
        await so_far(client, lease, "yesterday")
    for cursor in ("2-0-0", "1-0-1", "1-1-0"):
        with refused("cursor_expired"):
            await so_far(client, lease, cursor)


async def test_a_follower_resumes_by_itself_when_the_api_is_restarted(stack, client, worker, lease):
    await worker.append_output(lease, OutputBatch(0, "before"))
    async with aclosing(client.job_output(lease.job_id)) as events:
        await take(events, 1)
        stack.processes()["api"].kill()
        await worker.append_output(lease, OutputBatch(10, "after"))
        gap, text = await take(events, 2)
    assert (gap, text.text) == (OutputGap(1, 4, gap.cursor), "after")
