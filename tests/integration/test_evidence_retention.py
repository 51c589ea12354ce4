"""Evidence survives the deletion of its runs, and is erased only when no window needs it any more."""

from datetime import timedelta

import msgspec
import pytest

from memind_domain.evidence import streams as evidence
from memind_domain.evidence.window import MIN_EVIDENCE_RETENTION
from memind_domain.log import chain
from memind_orchestrator.runtime import process
from memind_orchestrator.store import rows, writing
from memind_projections.pruning import MAX_ROWS_PER_PRUNE, prune_rows
from memind_projections.readiness import ReadinessProjection
from memind_projections.shadow import ShadowProjection
from memind_schemas import commands
from memind_schemas.codec import encode
from memind_schemas.portal import HandoffConcluded, HandoffOrigin, PortalEvent, PortalEventRefused
from memind_schemas.stored import RecordedEvent
from memind_schemas.workers import CompleteJob
from ops.harness import caught_up
from ops.portal_events import ago, decision, deliver, native, sample, wiring
from tests.support import active, claim_and_start, database_of, eventually, paused

SETTINGS = {"retention_days": 5 / 86_400, "worker_timeout_ms": 600_000}
LONG_AGO = timedelta(days=40)
ERASED = "select count(*) from memind_orchestrator.events where erased_by is not null and stream = any($1)"
KEPT_CHECKPOINTS = (
    "select count(*) from memind_orchestrator.events where type = 'canary_checkpointed' and erased_by is null"
)


@pytest.fixture
def stack(open_stack):
    return open_stack


async def append_long_ago(stack, streams, time):
    """Append backdated events directly. This fences the running engine, which then takes over again."""
    async with database_of(stack) as db:
        head = await writing.take_over(db, await db.fetchval("select epoch from memind_orchestrator.head"))
        numbered = enumerate(streams.items(), head.position + 1)
        events = [RecordedEvent(position, name, 1, time, event) for position, (name, event) in numbered]
        await writing.append(
            db, head, time, rows.to_rows(events, "service", chain.epoch_ms(time), head.hash), [], []
        )


def recorded_at(time, reports):
    return {
        evidence.stream_of(each["eventId"]): evidence.record(msgspec.convert(each, PortalEvent), time)
        for each in reports
    }


async def are_erased(db, streams):
    return await db.fetchval(ERASED, list(streams)) == len(streams)


async def sizes(db):
    tables = *ShadowProjection.tables, *ReadinessProjection.tables
    return {table: await db.fetchval(f"select count(*) from memind_orchestrator.{table}") for table in tables}


async def figures(client):
    shadow, canary = await client.shadow_metrics(), await client.canary_metrics()
    checks = (await client.canary_readiness()).checks
    lasting = [check for check in checks if check.id not in ("sample_freshness", "service_healthy")]
    return shadow.task_types, canary.versions, lasting


async def test_old_evidence_is_pruned_and_a_resend_is_still_recognised_as_a_repeat(stack, client, db):
    await deliver(stack, [wiring("p1") | {"bootId": "new", "serial": 2}, sample("new"), {"eventId": "bad"}])
    before = await figures(client), await sizes(db)

    at = ago(LONG_AGO.total_seconds())
    time = chain.EPOCH + timedelta(milliseconds=at)
    old = [decision("old", at), sample("old", "skipped", at), native("old", at=at)]
    old.append(wiring("gone", at=at) | {"bootId": "old", "serial": 9})
    streams = recorded_at(time, old)
    streams[evidence.refusal_stream("event/old")] = PortalEventRefused("a cause", "old")
    streams[evidence.handoff_stream("old")] = HandoffConcluded(1, "page_data", "failed", None, (), 5)

    async def all_have_grown():
        grown = {table for table, size in (await sizes(db)).items() if size > before[1][table]}
        return grown == before[1].keys() - {"readiness_acknowledged", "shadow_canary"}

    with paused(stack.processes()["engine"]):
        await append_long_ago(stack, streams, time)
        await eventually(all_have_grown)
    await eventually(lambda: are_erased(db, streams))
    await deliver(stack, old)
    assert not (await client.send_json(commands.RECORD_PORTAL_EVENT, encode(old[1]))).created
    assert (await figures(client), await sizes(db)) == before

    for name in "shadow", "readiness":
        assert stack.cli("projections", "rebuild", name).returncode == 0
    assert (await figures(client), await sizes(db)) == before


async def test_the_read_models_match_the_log_wherever_retention_cuts_it(stack, db):
    earlier, later = (
        process.now() - MIN_EVIDENCE_RETENTION + timedelta(minutes=minutes) for minutes in (-1, 30)
    )
    erased = recorded_at(earlier, [decision("cut") | {"bootId": "cut", "serial": 1}, sample("whole")])
    kept = recorded_at(later, [native("cut") | {"bootId": "cut", "serial": 2}])
    with paused(stack.processes()["engine"]):
        await append_long_ago(stack, erased, earlier)
        await append_long_ago(stack, kept, later)
        await caught_up(db)
    await eventually(lambda: are_erased(db, erased))
    await caught_up(db)
    await deliver(stack, [sample("from a wrong clock", at=1000), wiring("wrong clock", at=1000)])

    for name in "shadow", "readiness":
        checked = stack.cli("projections", "check", name)
        assert checked.returncode == 0, checked.stdout


async def test_a_long_history_is_pruned_in_bounded_batches(db):
    await db.execute(
        f"create temporary table days as select generate_series(0, {MAX_ROWS_PER_PRUNE + 10}) as day"
    )
    for left in 11, 1:
        await prune_rows(db, "days", "day > $1", 0)
        assert await db.fetchval("select count(*) from days") == left


async def test_handoffs_reach_the_canary_figures_and_stay_when_their_runs_are_deleted(stack, client, worker):
    ran, declined = await client.start_run(active()), await client.start_run(active(portal_gate_open=False))
    await deliver(stack, [decision(declined.run_id), sample(declined.run_id), native(declined.run_id)])
    await worker.complete_job(CompleteJob(*await claim_and_start(worker, ran), "failed"))
    before = _, [version], _ = await figures(client)
    assert (version.routing_version, version.orchestrator.failed, version.native.succeeded) == (1, 1, 1)
    assert (version.declined, version.closed_gates) == (1, {"portal_gate": 1})

    for run in ran, declined:
        await client.delete_run(run.run_id)
    assert await figures(client) == before
    assert stack.cli("projections", "rebuild", "shadow").returncode == 0
    assert await figures(client) == before


async def test_the_verdict_is_the_same_after_its_evidence_is_erased_and_it_is_rebuilt(stack, client, db):
    async def verdict():
        return msgspec.structs.replace(await client.canary_verdict("old"), position=0, revision=0)

    for batch in "first", "second":
        time = process.now() - LONG_AGO
        streams = recorded_at(
            time, [report(f"{batch}-{n}") for n in range(30) for report in (decision, native)]
        )
        for number in range(30):
            origin = HandoffOrigin(number + 1, f"w{number}", f"u{number}")
            ended = HandoffConcluded(1, "page_data", "succeeded", None, (), 5, "old", origin=origin)
            streams[evidence.handoff_stream(f"{batch}-handoff-{number}")] = ended
        with paused(stack.processes()["engine"]):
            await append_long_ago(stack, streams, time)
        await eventually(lambda streams=streams: are_erased(db, streams))
    await deliver(stack, [decision("recent"), native("recent", "failed")])
    before = await verdict()
    assert before.executors[0].counted_runs == 60

    assert stack.cli("projections", "rebuild", "shadow").returncode == 0
    assert await verdict() == before
    assert await db.fetchval(KEPT_CHECKPOINTS) == 1
