"""The feed of public events."""

import asyncio
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from memind_orchestrator.runtime.process import background
from memind_schemas import reads
from memind_schemas.errors import Refusal
from memind_schemas.event_feed import KINDS, ListEvents
from ops.harness import active, new_id
from tests.integration.test_sse import following, next_event
from tests.support import observing

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
async def head(admin):
    return str((await admin.audit_head()).position)


async def all_events(client, after, **filters):
    return [event async for page in client.events(after, **filters) for event in page.events]


async def test_small_pages_miss_nothing_while_others_write(client, admin, db, head):
    await admin.issue_token(f"p-{new_id()}", "auditor")
    writing = asyncio.gather(*(client.start_run(observing()) for _ in range(200)))
    positions, cursor, finished = [], head, False
    while not finished:
        all_written = writing.done()
        page = await client.read(reads.LIST_EVENTS, ListEvents(cursor, limit=7))
        positions += [event.position for event in page.events]
        cursor, finished = page.cursor, all_written and not page.more
    logged = await db.fetch(
        "select position, split_part(stream, '/', 1) from memind_orchestrator.events"
        " where position > $1 and position <= $2 order by position",
        int(head),
        int(cursor.partition(":")[0]),
    )
    assert "person" in {kind for _, kind in logged}
    assert positions == [position for position, kind in logged if kind in KINDS] and len(positions) >= 800


async def test_a_filter_still_shows_a_deletion_and_no_event_is_private(client, head):
    run = await client.start_run(active(instruction="a secret wish", user="a secret user"))
    events = await all_events(client, head)
    assert [(each.stream, each.run_id) for each in events] == [(f"run/{run.run_id}", run.run_id)] * 3
    assert "secret" not in repr(events)
    filters = {"kinds": [" RUN "], "types": ["workflow_run_finalized"]}
    assert [each.data["status"] for each in await all_events(client, head, **filters)] == ["declined"]
    await client.delete_run(run.run_id)
    assert [each.type for each in await all_events(client, head, **filters)] == ["stream_erased"]


async def test_a_follower_gets_each_new_event(client, head):
    seen = asyncio.Queue()

    async def follow():
        async for page in client.events(head, types=["workflow_run_finalized"], follow=True):
            for event in page.events:
                seen.put_nowait(event.run_id)

    async with background(follow()):
        for _ in range(3):
            assert (await client.start_run(observing())).run_id == await seen.get()


@pytest.mark.parametrize(
    ("query", "code"),
    [
        (ListEvents(after="1:" + "0" * 32), "cursor_expired"),  # a restored log has another event there
        (ListEvents(after="9" * 18), "cursor_expired"),
        (ListEvents(after="-1"), "invalid_request"),
        (ListEvents(types="handoff_concluded"), "invalid_request"),  # in the log, but not in the feed
        (ListEvents(kinds="job", types="workflow_run_finalized"), "invalid_request"),
        (ListEvents(kinds="person"), "invalid_request"),
        (ListEvents(types="workflow_run_finalised"), "invalid_request"),
    ],
)
async def test_what_would_skip_events_in_silence_is_refused(client, query, code):
    await client.start_run(observing())
    with pytest.raises(Refusal) as refused:
        await client.read(reads.LIST_EVENTS, query)
    assert refused.value.code == code


@pytest.mark.parametrize(
    "target",
    [
        "/v1/events?kinds=run&kinds=job",
        "/v1/streams/events?kinds=run&kinds=job",
        "/v1/streams/runs?key=a&key=b",
    ],
)
async def test_a_filter_that_is_given_twice_is_refused_and_not_half_applied(stack, target):
    headers = {"Authorization": f"Bearer {stack.setting('service_token')}"}
    async with aiohttp.request("GET", stack.setting("url") + target, headers=headers) as response:
        assert response.status == 400
        assert "given twice" in await response.text()


async def test_a_stream_resumes_without_gap_or_repeat(stack, client, head):
    ids = [f'{new_id()} \u2028data: "x"' for _ in range(3)]
    filters = {"after": head, "types": "workflow_run_finalized"}
    async with following(stack, "events", **filters) as stream:
        assert (await next_event(stream, "cursor")).data == {"more": False}
        for run_id in ids:
            await client.start_run(observing(run_id))
        first = await next_event(stream, "event")
    async with following(stack, "events", last=first.cursor, **filters) as stream:
        rest = [await next_event(stream, "event") for _ in ids[1:]]
    assert [each.data["runId"] for each in (first, *rest)] == ids
    async with following(stack, "events", token=stack.setting("agent_token")) as stream:
        assert stream.status == 403


@pytest.mark.parametrize(
    "argv",
    [(sys.executable, EXAMPLES / "python/read_model.py"), ("node", EXAMPLES / "node/read-model.js")],
    ids=["python", "node"],
)
@pytest.mark.usefixtures("node_package")
async def test_the_example_read_model_counts_each_run_once(stack, client, tmp_path, argv):
    def lines_of_tenant():
        printed = subprocess.check_output([*argv, tmp_path / "model"], env=stack.environment, text=True)
        return [line.rpartition(": ")[2] for line in printed.splitlines() if tenant in line]

    tenant = new_id()
    first = await client.start_run(active(tenant=tenant))
    assert lines_of_tenant() == ["1 declined"]
    await client.start_run(active(tenant=tenant))
    assert lines_of_tenant() == ["2 declined"]
    await client.delete_run(first.run_id)
    assert lines_of_tenant() == ["1 declined"]
