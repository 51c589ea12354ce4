"""Subscriptions to the projection stream: cursors, current state, repeats, and loss of the stream."""

import asyncio
import shutil

import pytest

from memind_orchestrator.broker.connection import connect
from memind_orchestrator.client import CursorExpired
from memind_schemas import feeds
from memind_schemas.codec import encode
from memind_schemas.validation import ObserveValidation
from tests.support import new_id, observing, refused, take, wait_until_published


async def start(client, *run_ids):
    for run_id in run_ids:
        await client.start_run(observing(run_id))


def observation(run_id):
    return ObserveValidation("page-data-validation-observation-v1", run_id, new_id(), ())


async def keys(updates, count):
    return [update.key for update in await take(updates, count)]


async def test_a_cursor_resumes_after_the_last_update_given(new_stack):
    async with new_stack().client() as client:
        async with client.subscribe(feeds.RUNS) as updates:
            await start(client, "a", "b", "c")
            assert await keys(updates, 1) == ["a"]
            cursor = updates.cursor
        await start(client, "d")
        async with client.subscribe(feeds.RUNS, cursor=cursor) as updates:
            assert await keys(updates, 3) == ["b", "c", "d"]


async def test_current_state_includes_what_has_aged_out_and_leads_into_live_updates(new_stack):
    stack = new_stack(stream_max_messages=50)
    async with stack.client() as client:
        async with client.subscribe(feeds.RUNS) as updates:
            old_cursor = updates.cursor
        await asyncio.gather(*(start(client, f"r{number}") for number in range(1200)))
        await wait_until_published(stack)
        with pytest.raises(CursorExpired, match="aged out"):
            async with client.subscribe(feeds.RUNS, cursor=old_cursor):
                pass
        async with client.subscribe(feeds.RUNS, from_current=True) as updates:
            assert len(set(await keys(updates, 1200))) == 1200
            await client.observe_validation(observation("r7"))
            (update,) = await take(updates, 1)
            assert (update.key, update.revision, update.state) == ("r7", 4, await client.get_run("r7"))


async def test_repeats_are_dropped(client, nats_as):
    run_id = new_id()
    async with client.subscribe(feeds.RUNS, run_id) as updates:
        await start(client, run_id)
        (first,) = await take(updates, 1)
        await (await nats_as("streams")).jetstream().publish(f"memind.proj.runs.{run_id}", encode(first))
        await client.observe_validation(observation(run_id))
        assert (await take(updates, 1))[0].revision == first.revision + 1


async def test_a_subscription_outlives_the_callers_timeout(client):
    run_id = new_id()
    async with client.subscribe(feeds.RUNS, run_id, from_current=True) as updates:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(updates), 0.1)
        await start(client, run_id)
        assert await keys(updates, 1) == [run_id]


async def test_a_subscription_outlives_the_broker(new_stack):
    stack = new_stack()
    async with stack.client() as client, client.subscribe(feeds.RUNS) as updates:
        await start(client, "before")
        assert await keys(updates, 1) == ["before"]
        stack.processes()["nats-server"].terminate()
        await start(client, "after")
        assert await keys(updates, 1) == ["after"]


async def test_a_deleted_stream_is_published_again_and_subscribers_are_told(new_stack):
    stack = new_stack()
    async with stack.client() as client, client.subscribe(feeds.RUNS) as updates:
        await start(client, "a")
        await take(updates, 1)
        portal = await connect(stack.setting("nats_url"), "service", stack.setting("service_token"))
        await portal.jetstream().delete_stream("MEMIND_PROJECTIONS")
        with pytest.raises(CursorExpired, match="anew"):
            await take(updates, 1)
        again = await portal.jetstream().subscribe("memind.proj.runs.a", ordered_consumer=True)
        assert b'"key":"a"' in (await again.next_msg(10)).data
        await portal.close()


async def test_updates_that_jetstream_acknowledged_and_lost_are_published_again(new_stack, tmp_path):
    stack = new_stack()

    async def publish_then_stop(run_id):
        async with stack.client() as client, client.subscribe(feeds.RUNS, run_id) as updates:
            await start(client, run_id)
            await take(updates, 1)
        stack.stop()
        return updates.cursor

    await publish_then_stop("kept")
    shutil.copytree(stack.data_dir / "nats", tmp_path / "older")
    stack.start()
    cursor = await publish_then_stop("lost")
    shutil.rmtree(stack.data_dir / "nats")
    shutil.move(tmp_path / "older", stack.data_dir / "nats")
    stack.start()

    async with stack.client() as client:
        with pytest.raises(CursorExpired, match="anew"):
            async with client.subscribe(feeds.RUNS, cursor=cursor) as updates:
                await take(updates, 1)
        again = await (await client.nats.connection()).jetstream().subscribe("memind.proj.runs.lost")
        assert b'"key":"lost"' in (await again.next_msg(10)).data


async def test_a_made_up_cursor_is_refused(client):
    with refused("invalid_request", "cursor"):
        client.subscribe(feeds.RUNS, cursor="page 2")
