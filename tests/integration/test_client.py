"""The Python client's input checks, errors and subscriptions."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from memind_orchestrator.broker.connection import connect
from memind_orchestrator.client import Client
from memind_orchestrator.client.retry import retry_transient
from memind_schemas import commands, feeds
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from tests.support import observing, refused, take


@pytest.mark.parametrize("nats", [True, False])
async def test_raw_json_is_checked_before_it_is_sent(stack, nats):
    async with stack.client(nats=nats) as client:
        with refused("too_large"):
            await client.send_json(commands.START_RUN, bytes(2**21))
        with refused("invalid_request", "runId"):
            await client.send_json(commands.CANCEL_RUN, b"{}")
        with refused("invalid_request"):
            await client.send_json(commands.CANCEL_RUN, b"{")


async def test_a_token_may_end_in_a_newline(stack):
    async with Client(token=stack.setting("service_token") + "\r\n", url=stack.setting("url")) as client:
        assert (await client.start_run(observing())).created


@pytest.mark.parametrize("page", ["<html>Welcome</html>", '{"error":"no"}'])
async def test_an_answer_from_some_other_server_is_a_refusal(page):
    async def welcome(request):
        return web.Response(text=page)

    app = web.Application()
    app.router.add_get("/v1/runs", welcome)
    async with TestServer(app) as server, Client(token="unused", url=str(server.make_url(""))) as client:
        with refused("internal_error", "check the address"):
            await client.list_runs()


@pytest.mark.parametrize(
    ("cause", "code"), [("overloaded", "unavailable"), ("projection_lagging", "projection_lagging")]
)
async def test_running_out_of_time_does_not_hide_the_cause(cause, code):
    async def attempt(seconds):
        raise Refusal(cause, "the cause") if seconds == 0.5 else Refusal("unavailable", "cut short")

    with refused(code, "the cause"):
        await retry_transient(attempt, 0.5)


async def test_a_subscription_need_not_be_entered(client):
    run = await client.start_run(observing())
    updates = client.subscribe(feeds.RUNS, run.run_id, from_current=True)
    assert updates.cursor is None
    assert (await take(updates, 1))[0].key == run.run_id


@pytest.mark.parametrize("key", ["", "\udcff"], ids=ascii)
async def test_an_invalid_subscription_key_is_refused(client, key):
    with refused("invalid_request"):
        client.subscribe(feeds.RUNS, key)


async def test_a_new_revision_at_the_same_position_follows_the_current_state(new_stack):
    stack = new_stack()
    async with stack.client() as client, client.subscribe(feeds.ROUTING, from_current=True) as updates:
        (current,) = await take(updates, 1)
        later = json.loads(encode(current)) | {"revision": current.revision + 1}
        streams = await connect(stack.setting("nats_url"), "streams", stack.setting("internal_token"))
        await streams.jetstream().publish("memind.proj.routing.current", encode(later))
        await streams.close()
        assert (await take(updates, 1))[0].revision == current.revision + 1
