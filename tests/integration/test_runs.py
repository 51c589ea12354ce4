"""Starting, reading and listing observe-only runs, over HTTP and NATS."""

import asyncio
import json

import pytest
from msgspec.structs import asdict

from memind_schemas import feeds
from memind_schemas.runs import RunSnapshot
from memind_schemas.validation import Check, ObserveValidation
from tests.support import new_id, observing, refused, run_json, take


async def test_http_and_nats_give_the_same_run(http, nats_as):
    request = run_json()
    first = await http.post("/v1/runs", json=request)
    again = await http.post("/v1/runs", data=json.dumps(request, sort_keys=True, indent=2))
    over_nats = await (await nats_as("service")).request("memind.cmd.run.start", json.dumps(request).encode())
    assert (first.status, again.status) == (201, 200)
    assert await again.json() == json.loads(over_nats.data) == await first.json() | {"created": False}
    conflict = await http.post("/v1/runs", json=request | {"taskType": "other"})
    assert (conflict.status, (await conflict.json())["error"]["code"]) == (409, "idempotency_conflict")


async def test_concurrent_repeats_create_one_run(client):
    request = observing()
    replies = await asyncio.gather(*(client.start_run(request) for _ in range(50)))
    assert sum(reply.created for reply in replies) == 1
    assert len((await client.run_events(request.run_id)).events) == 3


async def test_a_read_sees_every_command_answered_before_it(client):
    for _ in range(100):
        run = await client.start_run(observing())
        assert (await client.get_run(run.run_id)).position == run.position
        assert (await client.get_job(run.job_id)).status == "blocked"


@pytest.mark.parametrize("nats", [True, False])
@pytest.mark.parametrize(
    "start", ["a.b", "*", ">", "a b", "a/b", "%2F", "{x}", "?a#b", "é\u202e", "'; --", "😀" * 476]
)
async def test_any_text_is_an_id_on_every_path(stack, nats, start):
    run_id = start + new_id()
    async with stack.client(nats=nats) as client, stack.client() as other:
        async with other.subscribe(feeds.RUNS, run_id) as updates:
            await client.start_run(observing())
            run = await client.start_run(observing(run_id))
            (update,) = await take(updates, 1)
        assert update.state == await client.get_run(run_id) == await client.cancel_run(run_id)
        assert [job.job_id for job in (await client.list_jobs(run_id=run_id)).jobs] == [run.job_id]
        assert (await client.job_events(run.job_id)).events[0].run_id == run_id


@pytest.mark.parametrize("run_id", [".", ".."])
async def test_an_id_of_dots_is_not_mistaken_for_a_path(client, run_id):
    await client.start_run(observing(run_id))
    assert (await client.get_run(run_id)).run_id == run_id


async def test_an_observation_reaches_the_snapshot_and_the_events(stack):
    async with stack.client(nats=False) as client:
        started = await client.start_run(observing())
        checks = (Check("schema", "passed"), Check("links", "failed", error_code="dead_link"))
        observation = ObserveValidation(
            "page-data-validation-observation-v1", started.run_id, "o1", checks, 3, 1
        )
        reply = await client.observe_validation(observation)
        run = await client.get_run(reply.run_id)
        assert asdict(reply) == asdict(run) | {"verdict": "failed"}
        assert (run.validation.verdict, run) == ("failed", await client.wait_for_run(run.run_id))

        first = await client.run_events(run.run_id, limit=3)
        rest = await client.run_events(run.run_id, after=first.next_cursor)
    assert [event.data["node"] for event in first.events] == ["validate_run", "build_plan", "finalize_run"]
    assert [(event.sequence, event.type, event.actor) for event in rest.events] == [
        (4, "workflow_validation_observed", "service")
    ]
    assert rest.next_cursor is None


async def test_a_list_is_filtered_and_paged_newest_first_while_runs_arrive(client):
    task_type = new_id()
    started = [await client.start_run(observing(task_type=task_type)) for _ in range(7)]
    listed, after = [], None
    for _ in range(3):
        page = await client.list_runs(task_type=task_type, status="succeeded", limit=3, after=after)
        listed, after = listed + page.runs, page.next_cursor
        await client.start_run(observing(task_type=task_type))
    assert after is None
    assert [asdict(run) | {"created": True} for run in listed] == [asdict(run) for run in reversed(started)]
    assert all(type(run) is RunSnapshot for run in listed)
    assert (await client.list_runs(task_type=task_type, status="failed")).runs == []


@pytest.mark.parametrize(
    "call", ["get_run", "run_events", "get_job", "job_events", "cancel_run", "resume_run"]
)
async def test_an_unknown_id_is_not_found(client, call):
    with refused("not_found"):
        await getattr(client, call)(new_id())


async def test_a_page_of_large_snapshots_ends_early_and_the_rest_follow(client):
    task_type = new_id()
    checks = tuple(Check(f"{number:0128}", "failed", error_code="x" * 128) for number in range(256))
    async with client.subscribe(feeds.RUNS) as updates:
        for _ in range(70):
            run = await client.start_run(observing(task_type=task_type))
            await client.observe_validation(
                ObserveValidation("page-data-validation-observation-v1", run.run_id, "o", checks)
            )
        while (await take(updates, 1))[0].position <= run.position:
            pass
    first = await client.list_runs(task_type=task_type)
    rest = await client.list_runs(task_type=task_type, after=first.next_cursor)
    assert (len(first.runs) < 70, len(first.runs) + len(rest.runs), rest.next_cursor) == (True, 70, None)
