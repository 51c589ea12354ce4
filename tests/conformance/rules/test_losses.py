"""Whatever a kit cannot observe or send arrives later, or shows as a skip or a gap."""

from itertools import count

import pytest

from memind_schemas.subjects import INGEST_STREAM
from tests.conformance.driver import expect, task
from tests.portals import logged_bodies, set_routing_mode
from tests.support import failed_probes, paused

SHORT_TIMEOUT = {"shadow_timeout_ms": 1000}


def tasks(number):
    return [task() for _ in range(number)]


async def test_two_observations_run_a_hundred_are_queued_and_the_rest_are_skipped(portal):
    kit = await portal.start_in("shadow")
    with paused(portal.stack.processes()["api"]):
        await kit.observe(*tasks(110))
        await expect(lambda: portal.sent.count(b"POST /v1/runs ") >= 2)
        await kit.call("routingVersion")
        assert portal.sent.count(b"POST /v1/runs ") == 2
    await kit.close()
    counts, events = await kit.counts(), await kit.events()
    assert (counts["execution_planned"], counts["shadow_completed"]) == (110, 102)
    assert counts["shadow_skipped"] == 8, "the overflow was not reported"
    assert {event["data"].get("errorCode") for event in events} == {None, "queue_full"}
    assert await kit.gaps() == 0


async def test_what_a_full_buffer_drops_shows_as_a_gap(portal):
    kit = await portal.start_in("shadow", event_buffer=5)
    portal.cut()
    await kit.finished(*(runs := tasks(200)))
    portal.reconnect()
    await kit.close()
    arrived = (await kit.counts())["native_run_finished"]
    assert arrived <= 10, "it kept more than its buffer, and as many again in flight"
    assert await kit.gaps() >= 200 - arrived
    await kit.reported(runs[-1], "native_run_finished")


@pytest.mark.parametrize("nats", [False, True], ids=["http", "nats"])
async def test_the_failures_of_an_outage_are_sent_when_it_ends(portal, nats):
    gate = {"page_data_validation_gate_enabled": 1}
    kit = await portal.start_in("shadow", nats=nats, **gate, **SHORT_TIMEOUT)
    portal.cut()
    [decision] = await kit.observe(run := task())
    assert decision["reason"] == "canary_not_selected", "routing stays as it was last read"
    for _ in range(2):  # each is retried for as long as the observation
        assert await kit.validate(task(), {"id": "schema", "status": "passed"}) in ("unavailable", "timeout")
    portal.reconnect()
    _, failed = await kit.reported(run, "execution_planned", "shadow_failed")
    assert failed["errorCode"] == "unavailable"
    await kit.route("canary")


async def test_an_event_whose_request_or_reply_is_lost_is_sent_again_unchanged(portal):
    kit, (first, second) = await portal.start_in("shadow"), tasks(2)
    refusals = len(await logged_bodies(portal.stack, "portal_event_refused"))
    portal.api.loses_request = first_times(2, first["runId"])
    portal.api.loses_answer_to = first_times(2, second["runId"])
    await kit.finished(first, second)
    await kit.close()
    assert (await kit.counts())["native_run_finished"] == 2, "an event was dropped, or recorded twice"
    assert await kit.gaps() == 0
    assert len(await logged_bodies(portal.stack, "portal_event_refused")) == refusals


def first_times(times, text):
    """A predicate that is true of the first few requests that hold `text`."""
    matches = count(1)
    return lambda request: text.encode() in request and next(matches) <= times


async def test_a_run_before_routing_is_known_is_skipped_and_does_not_clear_the_gate(portal):
    await set_routing_mode(portal.stack, "shadow")
    portal.cut()
    kit = await portal.start(page_data_validation_gate_enabled=1)
    [decision] = await kit.observe(run := task())
    assert (decision["engine"], decision["reason"]) == ("native", "routing_unavailable")
    assert await kit.validate(run, {"id": "schema", "status": "passed"}) == "unavailable"
    portal.reconnect()
    [skipped] = await kit.reported(run, "shadow_skipped")
    assert skipped["errorCode"] == "routing_unavailable"


async def test_a_shutdown_in_an_outage_skips_what_is_queued_and_leaves_its_events_to_the_next_process(portal):
    kit = await portal.start_in("shadow", shadow_timeout_ms=300)
    portal.cut()
    await kit.observe(*tasks(20))
    await kit.close()
    portal.reconnect()
    successor = await portal.start()

    async def all_arrived():
        counts = await kit.counts()
        outcomes = counts["shadow_failed"] + counts["shadow_skipped"]
        return counts["execution_planned"] == outcomes == 20 and await kit.gaps() == 0

    await expect(all_arrived)
    assert "shutdown" in {event["data"].get("errorCode") for event in await kit.events()}
    await successor.close()
    assert await successor.gaps() == 0


async def test_a_crash_shows_as_one_gap_and_a_live_or_cleanly_stopped_process_as_none(portal):
    async def gaps_of_a_new_process():
        kit = await portal.start()
        await kit.close()
        assert await kit.events(), "a process reports its wiring when it starts and when it stops"
        return await kit.gaps()

    crashing = await portal.start_in("shadow")
    assert await gaps_of_a_new_process() == 0
    await crashing.kill()
    assert await gaps_of_a_new_process() == 1, "the crash left no gap"
    assert await gaps_of_a_new_process() == 0


async def test_an_event_that_jetstream_acknowledges_and_loses_arrives_anyway_or_leaves_a_gap(portal, nats_as):
    stack, jetstream = portal.stack, (await nats_as("streams")).jetstream()
    kit = await portal.start_in("shadow", nats=True, **SHORT_TIMEOUT)
    await expect(kit.events)

    async def engine_has_stopped_fetching():
        return not (await jetstream.consumer_info(INGEST_STREAM, "engine")).num_waiting

    async def is_accounted_for():
        return await kit.events(run) or await kit.gaps()

    async def is_healthy():
        return not await failed_probes(stack.setting("url"))

    with paused(stack.processes()["engine"]):
        await expect(engine_has_stopped_fetching)
        await kit.finished(run := task())
        await kit.close()
        await jetstream.purge_stream(INGEST_STREAM)  # as a power cut would
    await expect(is_healthy)
    await portal.start(nats=True)
    await expect(is_accounted_for)
