"""The projection streams over server-sent events."""

import asyncio
import json
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import aiohttp
import pytest

from memind_orchestrator.api.sse import MAX_STREAMS_PER_TOKEN
from memind_schemas.subjects import PROJECTION_STREAM
from tests.support import new_id, observing, wait_until_published


class Event(NamedTuple):
    name: str
    cursor: str | None
    data: dict


async def next_event(response, name):
    async with asyncio.timeout(30):
        while True:
            lines = (await response.content.readuntil(b"\n\n")).decode().strip().split("\n")
            fields = dict(line.split(": ", 1) for line in lines)
            if fields["event"] == name:
                return Event(name, fields.get("id"), json.loads(fields["data"]))


@asynccontextmanager
async def following(stack, feed, token=None, last=None, **parameters):
    headers = {"Authorization": f"Bearer {token or stack.setting('service_token')}"}
    headers |= {"Last-Event-ID": last} if last else {}
    url = f"{stack.setting('url')}/v1/streams/{feed}"
    async with aiohttp.request("GET", url, headers=headers, params=parameters) as response:
        yield response


async def test_a_reader_resumes_after_its_last_event_without_gap_or_repeat(stack, client):
    ids = [f'{new_id()} \u2028data: "x"' for _ in range(5)]
    await wait_until_published(stack)
    async with following(stack, "runs") as stream:
        assert stream.content_type == "text/event-stream"
        start = await next_event(stream, "cursor")
        for run_id in ids[:3]:
            await client.start_run(observing(run_id))
        first = await next_event(stream, "update")
    assert (first.data["key"], first.data["state"]["status"]) == (ids[0], "succeeded")

    for run_id in ids[3:]:
        await client.start_run(observing(run_id))
    async with following(stack, "runs", last=first.cursor, cursor=start.cursor) as stream:
        assert [(await next_event(stream, "update")).data["key"] for _ in ids[1:]] == ids[1:]


async def test_one_key_gives_its_current_state_and_then_its_deletion(stack, client):
    run = await client.start_run(observing(f"a.b/{new_id()}"))
    async with following(stack, "runs", key=run.run_id, current="true") as stream:
        assert (await next_event(stream, "update")).data["position"] == run.position
        await client.start_run(observing())
        await client.delete_run(run.run_id)
        deleted = (await next_event(stream, "update")).data
    assert (deleted["key"], deleted["state"]) == (run.run_id, None)


@pytest.mark.parametrize(
    ("feed", "options", "status", "code"),
    [
        ("runs", {"token": "not-a-token"}, 401, "unauthorized"),
        ("runs", {"last": "nonsense"}, 400, "invalid_request"),
        ("runs", {"last": "another.1.0"}, 410, "cursor_expired"),
        ("runs", {"keys": "a"}, 400, "invalid_request"),
        ("routing", {"key": "a"}, 400, "invalid_request"),
        ("secrets", {}, 404, "not_found"),
    ],
)
async def test_a_bad_request_is_refused_before_the_stream_begins(stack, feed, options, status, code):
    async with following(stack, feed, **options) as response:
        assert (response.status, (await response.json())["error"]["code"]) == (status, code)


async def test_a_stream_needs_the_role_of_its_read_and_ends_with_its_token(stack, admin):
    token = await admin.issue_token("stream.reader", "auditor")
    for feed, held in (("routing", token), ("runs", stack.setting("worker_token"))):
        async with following(stack, feed, held) as response:
            assert response.status == 403
    async with following(stack, "runs", token) as stream:
        await next_event(stream, "cursor")
        await admin.revoke_token("stream.reader")
        assert (await next_event(stream, "failure")).data["error"]["code"] == "unauthorized"
        assert await stream.content.read() == b""


async def test_one_token_cannot_take_every_stream(stack, admin):
    token = await admin.issue_token("stream.hoarder", "auditor")
    async with AsyncExitStack() as held:
        streams = [
            await held.enter_async_context(following(stack, "plans", token))
            for _ in range(MAX_STREAMS_PER_TOKEN + 1)
        ]
        assert [stream.status for stream in streams] == [200] * MAX_STREAMS_PER_TOKEN + [429]
        async with following(stack, "plans") as another:
            assert another.status == 200


class TestOnAStackOfItsOwn:
    @pytest.fixture
    def stack(self, new_stack):
        return new_stack()

    async def test_a_deleted_stream_is_reported_and_a_stopping_api_ends_the_response(
        self, stack, client, nats_as
    ):
        await client.start_run(observing())
        await wait_until_published(stack)
        async with following(stack, "runs") as stream:
            await next_event(stream, "cursor")
            await (await nats_as("service")).jetstream().delete_stream(PROJECTION_STREAM)
            assert (await next_event(stream, "failure")).data["error"]["code"] == "cursor_expired"
        async with following(stack, "routing", current="true") as stream:
            await next_event(stream, "update")
            stack.processes()["api"].terminate()
            await stream.content.read()  # raises if the response is cut off, and not ended
            assert stream.content.at_eof()


def test_the_manuals_curl_example_prints_the_current_routing(stack):
    script = (Path(__file__).parents[2] / "docs/streams.md").read_text().split("```")[1].removeprefix("sh\n")
    with subprocess.Popen(
        ["sh", "-c", f"exec {script}"], env=stack.environment, stdout=subprocess.PIPE, text=True
    ) as curl:
        try:
            update = next(line for line in curl.stdout if '"state"' in line)
        finally:
            curl.terminate()
    assert json.loads(update.removeprefix("data: "))["key"] == "current"
