"""The JetStream streams: their limits, their recovery from storage failures, and what health says meanwhile."""

import asyncio
import json
import shutil
from contextlib import suppress

import pytest
from nats.js.errors import NotFoundError

from memind_orchestrator.broker import accounts
from memind_orchestrator.broker.connection import OUTAGES
from memind_orchestrator.broker.stream_info import identity
from memind_orchestrator.client import Client
from memind_orchestrator.settings import Tokens
from memind_schemas import feeds
from memind_schemas.subjects import INGEST_STREAM, INGEST_SUBJECT, PROJECTION_STREAM
from ops.harness import children
from tests.deployment.servers import TOKENS, Deployment, free_ports
from tests.portals import event_json, set_routing_mode
from tests.support import (
    eventually,
    failed_probes,
    new_id,
    observing,
    paused,
    refused,
    take,
    wait_until_published,
)

SETTINGS = {"stream_max_messages": 200}

ROUTING_SUBJECT = "memind.proj.routing.current"


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


@pytest.fixture
async def jetstream(nats_as):
    return (await nats_as("streams")).jetstream()


async def wait_until_healthy(url):
    async def healthy():
        return not await failed_probes(url)

    await eventually(healthy, 90)


async def routing_in_stream(jetstream):
    with suppress(NotFoundError):
        return json.loads((await jetstream.get_last_msg(PROJECTION_STREAM, ROUTING_SUBJECT)).data)["state"]


async def test_once_ready_both_streams_exist_with_byte_limits_and_every_publisher_is_probed(jetstream, http):
    for name in (PROJECTION_STREAM, INGEST_STREAM):
        assert (await jetstream.stream_info(name)).config.max_bytes == 2**30
    probes = {probe["name"] for probe in (await (await http.get("/readyz")).json())["probes"]}
    assert {f"publisher:{feed.name}" for feed in feeds.FEEDS} <= probes


async def test_busy_feeds_do_not_push_routing_out(stack, client, jetstream):
    version = (await set_routing_mode(stack, "shadow")).version
    await asyncio.gather(*(client.start_run(observing()) for _ in range(300)))
    await wait_until_published(stack)
    assert (await jetstream.stream_info(PROJECTION_STREAM)).state.first_seq > 100
    assert (await eventually(lambda: routing_in_stream(jetstream)))["version"] == version


async def test_more_than_a_thousand_consumers_are_allowed(client, jetstream):
    for _ in range(1001):
        await jetstream.add_consumer(
            PROJECTION_STREAM, filter_subject="memind.proj.runs.none", mem_storage=True, inactive_threshold=20
        )
    async with client.subscribe(feeds.RUNS, run_id := new_id()) as updates:
        await client.start_run(observing(run_id))
        assert (await take(updates, 1))[0].key == run_id


async def test_streams_whose_files_are_gone_are_made_anew(stack, client, jetstream):
    async def identities():
        with suppress(NotFoundError):
            names = PROJECTION_STREAM, INGEST_STREAM
            return {identity(await jetstream.stream_info(name)) for name in names}

    async def both_are_new():
        await client.start_run(observing())
        with suppress(*OUTAGES):  # large, so that the stream soon needs a new file
            await jetstream.publish("memind.proj.other.padding", bytes(500_000))
            await jetstream.publish(INGEST_SUBJECT, json.dumps(padding).encode().ljust(500_000))
        return (now := await identities()) and not now & before

    await set_routing_mode(stack, "shadow")
    before, padding = await identities(), event_json()
    for name in (PROJECTION_STREAM, INGEST_STREAM):
        shutil.rmtree(next(stack.data_dir.glob(f"nats/**/streams/{name}")))
    await eventually(both_are_new, 60)
    await wait_until_healthy(stack.setting("url"))
    assert await eventually(lambda: routing_in_stream(jetstream))


async def test_up_restarts_a_broker_that_hangs(stack):
    with paused(broker := stack.processes()["nats-server"]):
        await eventually(lambda: not broker.is_running(), 60)
    await wait_until_healthy(stack.setting("url"))


async def test_up_starts_straight_after_it_was_killed(stack, client):
    with paused(stack.processes()["postgres"]):  # it is slow to stop
        stack.up.kill()
        stack.up.wait()
        stack.up.stdout.close()
        starting = asyncio.create_task(asyncio.to_thread(stack.start))
        await asyncio.wait([starting], timeout=3)
    await starting
    assert (await client.start_run(observing())).status == "succeeded"


async def test_a_small_store_is_unhealthy_until_it_is_raised_and_a_refused_subscription_fails(tmp_path):
    http, postgres, port = free_ports(3)
    addresses = {"url": f"http://127.0.0.1:{http}", "nats_url": f"nats://127.0.0.1:{port}"}
    database_url = f"postgresql://memind:secret@127.0.0.1:{postgres}/memind"

    def broker(size):
        store = f'jetstream {{ store_dir: "{tmp_path / "store"}", max_file_store: {size} }}\n'
        return store + accounts.render(Tokens(**TOKENS))

    async def only_the_streams_fail():
        publishers = {f"publisher:{feed.name}" for feed in feeds.FEEDS}
        return await failed_probes(addresses["url"]) == {"ingest", *publishers}

    async with Deployment(tmp_path) as deployment, asyncio.TaskGroup() as group:
        await deployment.postgres(database_url)
        server = await deployment.nats(port, broker("1MB"))
        group.create_task(
            deployment.services(**TOKENS, **addresses, http_port=http, database_url=database_url)
        )
        await eventually(only_the_streams_fail, 90)
        await eventually(lambda: "raise its max_file_store" in (tmp_path / "engine.log").read_text())
        await server.stop()
        await deployment.nats(port, broker("3GB"))
        await wait_until_healthy(addresses["url"])

        async with Client(token=TOKENS["service_token"], **addresses) as client:
            jetstream = await client.nats.jetstream(5)
            config = (await jetstream.stream_info(PROJECTION_STREAM)).config
            services = [child for child, words in children().items() if "projector" in words]
            with paused(*services):
                await jetstream.delete_stream(PROJECTION_STREAM)
                await jetstream.add_stream(config, max_consumers=1)
                await jetstream.add_consumer(PROJECTION_STREAM, durable_name="the-only-one")
                with refused("overloaded", "maximum consumers"):
                    async with client.subscribe(feeds.RUNS) as updates:
                        await take(updates, 1)
