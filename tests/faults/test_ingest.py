"""Each of Portal's events is recorded exactly once, despite crashes, repeats and bad events."""

import json
from collections import Counter

import pytest
from nats.js.errors import NotFoundError

from memind_schemas.commands import RECORD_PORTAL_EVENT
from memind_schemas.fields import MAX_MESSAGE_BYTES
from memind_schemas.subjects import INGEST_STREAM, INGEST_SUBJECT
from tests.portals import event_json, logged_bodies, portal_events_in_log
from tests.support import database_of, eventually, paused, refused


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


@pytest.fixture
async def jetstream(nats_as):
    return (await nats_as("service")).jetstream()


async def publish(jetstream, *events):
    for event in events:
        await jetstream.publish(
            INGEST_SUBJECT, event if isinstance(event, bytes) else json.dumps(event).encode()
        )


async def backlog(jetstream):
    try:
        return (await jetstream.stream_info(INGEST_STREAM)).state.messages
    except NotFoundError:
        return None


async def wait_for_backlog(jetstream, count):
    async def reached():
        return await backlog(jetstream) == count

    await eventually(reached, 60)


async def times_recorded(stack, events):
    counts = Counter(event["eventId"] for event in await portal_events_in_log(stack))
    return {counts[event["eventId"]] for event in events}


async def test_an_event_is_acknowledged_only_after_its_commit_even_across_a_sigkill(stack, jetstream, db):
    events = [event_json() for _ in range(50)]

    async def being_committed():
        return (await jetstream.consumer_info(INGEST_STREAM, "engine")).num_ack_pending

    await wait_for_backlog(jetstream, 0)
    async with db.transaction():
        await db.execute("select from memind_orchestrator.head for update")  # no batch can commit
        await publish(jetstream, *events)
        await eventually(being_committed)
        engine = stack.processes()["engine"]
        engine.kill()
        await eventually(lambda: stack.processes().get("engine", engine) != engine)
        assert (await backlog(jetstream), await times_recorded(stack, events)) == (50, {0})
    await wait_for_backlog(jetstream, 0)
    assert await times_recorded(stack, events) == {1}


async def test_a_new_engine_is_not_healthy_until_it_has_ingested_the_backlog(stack, jetstream, http):
    events = [event_json(type="workflow_shadow_failed") for _ in range(300)]

    async def healthy():
        async with http.get("/readyz") as response:
            return response.ok

    await eventually(healthy)
    (engine := stack.processes()["engine"]).suspend()
    await publish(jetstream, *events)
    taken = await jetstream.pull_subscribe_bind("engine", INGEST_STREAM)
    [message] = await taken.fetch(1)
    await message.nak(delay=8)  # as if the old engine had died holding it
    engine.kill()
    await eventually(healthy, 60)
    assert await times_recorded(stack, events) == {1}


@pytest.mark.parametrize("deleted", ["consumer", "stream"])
async def test_ingest_goes_on_when_its_stream_or_consumer_is_deleted(stack, jetstream, deleted):
    await wait_for_backlog(jetstream, 0)
    if deleted == "stream":
        await jetstream.delete_stream(INGEST_STREAM)
        await wait_for_backlog(jetstream, 0)
    else:
        await jetstream.delete_consumer(INGEST_STREAM, "engine")
    await publish(jetstream, *(events := [event_json() for _ in range(5)]))
    await wait_for_backlog(jetstream, 0)
    assert await times_recorded(stack, events) == {1}


async def test_ingest_is_ready_though_the_broker_keeps_what_was_acknowledged(stack, jetstream, http):
    """A work-queue stream keeps acknowledged messages only after a crash. A plain stream simulates that."""

    async def ready():
        return await times_recorded(stack, [event]) == {1} and (await http.get("/readyz")).ok

    with paused(engine := stack.processes()["engine"]):
        await jetstream.delete_stream(INGEST_STREAM)
        await jetstream.add_stream(name=INGEST_STREAM, subjects=[INGEST_SUBJECT])
        await publish(jetstream, event := event_json())
    engine.kill()
    await eventually(ready, 60)
    await jetstream.delete_stream(INGEST_STREAM)
    await wait_for_backlog(jetstream, 0)


async def test_a_repeat_counts_once_after_the_engine_and_the_broker_have_forgotten_it(
    stack, jetstream, client
):
    event = event_json(timestamp="2026-12-31T10:00:00Z")
    first = await client.send_json(RECORD_PORTAL_EVENT, json.dumps(event).encode())
    stack.processes()["engine"].terminate()
    respelled = [event | {"timestamp": time} for time in ("2026-12-31T12:00:00+02:00", 1_798_711_200_000)]
    refusals = await logged_bodies(stack, "portal_event_refused")
    await publish(jetstream, event, *respelled)
    await wait_for_backlog(jetstream, 0)
    again = await client.send_json(RECORD_PORTAL_EVENT, json.dumps(event).encode())
    assert (first.created, again.created, again.position) == (True, False, first.position)
    assert await times_recorded(stack, [event]) == {1}
    assert await logged_bodies(stack, "portal_event_refused") == refusals


async def test_a_future_timestamp_counts_from_when_it_was_recorded(stack, client, db):
    receipt = await client.send_json(
        RECORD_PORTAL_EVENT, json.dumps(event_json(timestamp="9999-01-01T00:00:00Z")).encode()
    )
    row = await db.fetchrow(
        "select time, body from memind_orchestrator.events where position = $1", receipt.position
    )
    assert json.loads(row["body"])["occurredAt"][:19] == row["time"].isoformat()[:19]


async def test_bad_events_do_not_block_good_ones_and_their_content_is_stored_nowhere(
    stack, jetstream, client
):
    good, last = event_json(), event_json()
    bad = [
        b"PRIVATE and not JSON",
        b'{"data": "PRIVATE\xff"}',
        b"",
        b'["PRIVATE", ' + b"[" * 5000,
        event_json(prompt="PRIVATE"),
        event_json(**{"PRIVATE words": 1}),
        event_json(type="PRIVATE"),
        event_json(timestamp="PRIVATE"),
        event_json(data={"taskType": "PRIVATE words"}),
        event_json(runId="PRIVATE" * (MAX_MESSAGE_BYTES // 6)),
        good | {"runId": "PRIVATE"},
    ]
    before = len(await logged_bodies(stack, "portal_event_refused"))
    await publish(jetstream, good, *bad, last)
    await wait_for_backlog(jetstream, 0)
    assert await times_recorded(stack, [good, last]) == {1}
    assert len(await logged_bodies(stack, "portal_event_refused")) == before + len(bad)
    with refused("idempotency_conflict"):
        await client.send_json(RECORD_PORTAL_EVENT, json.dumps(bad[-1]).encode())
    assert "PRIVATE" not in stack.log_file.read_text()
    assert await tables_holding(stack, "PRIVATE") == []
    assert "events" in await tables_holding(stack, good["runId"])


async def tables_holding(stack, text):
    async with database_of(stack) as db:
        tables = await db.fetch("select tablename from pg_tables where schemaname = 'memind_orchestrator'")
        holds = "select count(*) from memind_orchestrator.{} t where t::text ~ $1"
        return [
            name
            for (name,) in tables
            if await db.fetchval(holds.format(name), f"{text}|{text.encode().hex()}")
        ]


async def test_a_file_is_ingested_once_and_its_bad_lines_are_named(stack, tmp_path):
    events = [event_json() for _ in range(600)]
    lines = [json.dumps(event) for event in events]
    lines[2:2] = ["", "{oops", json.dumps(event_json(runId="x" * 3 * MAX_MESSAGE_BYTES))]
    lines[500:500] = [json.dumps(event_json(data={}))]
    file = tmp_path / "events.jsonl"
    file.write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    before = len(await logged_bodies(stack, "portal_event_refused"))

    done = stack.cli("ingest", file)
    assert (done.returncode, done.stdout) == (1, "600 recorded, 0 repeated, 3 refused\n")
    assert [line.split(":")[0] for line in done.stderr.splitlines()] == ["line 4", "line 5", "line 501"]
    assert len(await logged_bodies(stack, "portal_event_refused")) == before + 3

    again = stack.cli("ingest", "-", "--json", input="\n".join(map(json.dumps, events)))
    assert (again.returncode, json.loads(again.stdout)) == (0, {"recorded": 0, "repeated": 600, "refused": 0})
    assert await times_recorded(stack, events) == {1}


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (json.dumps(event_json()).encode("utf-16"), "save it as UTF-8"),
        (json.dumps([event_json()], indent=2).encode(), "one event on each line"),
    ],
    ids=["utf-16", "array"],
)
async def test_the_wrong_kind_of_file_records_no_refused_events(stack, tmp_path, content, advice):
    (file := tmp_path / "events.jsonl").write_bytes(content)
    before = await logged_bodies(stack, "portal_event_refused")
    assert advice in stack.cli("ingest", file).stderr
    assert await logged_bodies(stack, "portal_event_refused") == before
