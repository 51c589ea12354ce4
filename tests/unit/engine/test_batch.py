import math
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from memind_domain.handlers import HANDLERS
from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.handler import DeferredReply, Handler
from memind_domain.handlers.jobs import CheckJob
from memind_domain.handlers.unit_of_work import ClockReading
from memind_domain.log import chain
from memind_domain.log.fold import fold_all
from memind_domain.routing import fleet
from memind_orchestrator.engine import batch as limits
from memind_orchestrator.engine.backlog import INTERNAL_ERROR, Backlog, Preloaded, QueuedCommand
from memind_orchestrator.engine.batch import Batch
from memind_orchestrator.engine.long_polls import LongPolls
from memind_orchestrator.engine.metrics import EngineMetrics
from memind_schemas.codec import decode_reply
from memind_schemas.erasure import DeleteRun
from memind_schemas.results import AttemptReport, Usage
from memind_schemas.runs import CancelRun, RunSnapshot, RunWithdrawn, StartedRun, WaitForRun
from memind_schemas.workers import ClaimJobs, CompleteJob, Heartbeat, HeartbeatReply, StartJob
from tests.support import ACTIVE_ROUTING, EXECUTORS, active, observing, refused
from tests.unit.job_fixture import gates

NOW = datetime(2027, 1, 1, tzinfo=UTC)


class Batches:
    """Runs batches one after another, and loads streams from the events of the earlier ones."""

    def __init__(self):
        self.engine = EngineState(0, lambda: "token")
        self.long_polls = LongPolls()
        self.events = []
        self.loads = []
        self.unreadable = set()

    async def load(self, names):
        self.loads += [names] if names else []
        streams = fold_all(self.events)
        return {name: streams.get(name) for name in names - self.unreadable}

    async def sequences(self, names):
        return {name: sum(each.stream == name for each in self.events) for name in names}

    async def decide(self, *requests, seconds=0):
        self.engine.loaded.clear()
        self.loads.clear()
        started = ClockReading(NOW + timedelta(seconds=seconds), seconds)
        batch = Batch(self.engine, self.long_polls, self.load, self.sequences, chain.GENESIS, started)
        await batch.decide(queued(*requests))
        self.events += batch.events
        return batch


@pytest.fixture
async def batches(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECIDING_SECONDS", math.inf)
    batches = Batches()
    await batches.decide(gates(), ACTIVE_ROUTING, Heartbeat("w1", EXECUTORS))
    return batches


def queued(*requests):
    return [QueuedCommand(request, "service", 0) for request in requests]


def replies(batch):
    return [reply for _, reply in batch.replies]


def claim(wait_ms=0):
    return ClaimJobs("w1", "c1", EXECUTORS, wait_ms=wait_ms)


async def test_a_command_sees_the_earlier_ones_in_its_batch(batches):
    batch = await batches.decide(observing("r1"), observing("r1"))
    assert [decode_reply(reply, StartedRun).created for reply in replies(batch)] == [True, False]


async def test_rows_are_gapless_and_chained_across_commands(batches):
    start = batches.engine.position
    batch = await batches.decide(observing("r1"), CancelRun("unknown"), observing("r2"))
    assert [row.position for row in batch.rows] == list(range(start + 1, batches.engine.position + 1))
    assert [row.type for row in batch.rows] == [recorded.event.TYPE for recorded in batch.events]
    previous = chain.GENESIS
    for row in batch.rows:
        digests = chain.digest(row.body), chain.digest(row.private)
        previous = chain.row_hash(previous, *row[:5], chain.epoch_ms(NOW), row.actor, *digests)
        assert row.hash == previous


async def test_the_streams_that_commands_name_are_loaded_together(batches):
    await batches.decide(observing("r1"), observing("r2"))
    assert batches.loads == [{"run/r1", "run/r2"}]


async def test_a_command_is_decided_again_after_loading_a_stream_that_it_did_not_name(batches):
    await batches.decide(observing("r1"))
    batch = await batches.decide(DeleteRun("r1"))
    assert len(batches.loads) == 2
    assert {row.stream for row in batch.rows} == set.union(*batches.loads)
    assert len(batch.replies) == 1


async def test_a_stream_that_is_not_loaded_holds_up_only_its_own_command(batches):
    batches.unreadable = {"run/damaged"}
    batch = await batches.decide(CancelRun("damaged"), observing())
    assert [(command.request, names) for command, names in batch.not_loaded] == [
        (CancelRun("damaged"), {"run/damaged"})
    ]
    (good,) = replies(batch)
    assert decode_reply(good, StartedRun).created


async def test_a_handler_that_crashes_leaves_none_of_its_events(batches, monkeypatch):
    def crash(request, uow):
        uow.record("run/r1", RunWithdrawn())
        raise ZeroDivisionError

    monkeypatch.setitem(HANDLERS, CancelRun, Handler(crash))
    start = batches.engine.position
    batch = await batches.decide(CancelRun("r1"), observing("r1"))
    assert replies(batch)[0] == INTERNAL_ERROR
    assert decode_reply(replies(batch)[1], StartedRun).created
    assert batch.rows[0].position == start + 1


async def test_a_refusal_is_a_reply_without_events(batches):
    batch = await batches.decide(CancelRun("unknown"))
    assert batch.rows == []
    with refused("not_found"):
        decode_reply(replies(batch)[0], RunSnapshot)


async def test_undecided_commands_stay_in_the_list_when_loading_fails(batches):
    await batches.decide(observing("r1"))
    batches.engine.loaded.clear()

    async def load_only_runs(names):
        if any(name.startswith("job/") for name in names):
            raise ConnectionError
        return await batches.load(names)

    first, *rest = commands = queued(observing("r2"), DeleteRun("r1"), observing("r3"))
    batch = Batch(
        batches.engine,
        batches.long_polls,
        load_only_runs,
        batches.sequences,
        chain.GENESIS,
        ClockReading(NOW, 0),
    )
    with pytest.raises(ConnectionError):
        await batch.decide(commands)
    assert [command for command, _ in batch.replies] == [first]
    assert batch.undecided == rest


async def test_a_batch_reports_the_streams_that_it_opened_and_closed(batches):
    batch = await batches.decide(active("r1"), active("brief"), CancelRun("brief"))
    assert (set(batch.opened_streams()), batch.closed_streams()) == ({"run/r1", "job/r1:executor"}, [])
    batch = await batches.decide(CancelRun("r1"))
    assert (batch.opened_streams(), set(batch.closed_streams())) == ([], {"run/r1", "job/r1:executor"})


async def test_a_parked_claim_is_woken_by_a_queued_job_but_not_by_an_observe_only_run(batches):
    assert (await batches.decide(claim(1000))).replies == []
    await batches.decide(observing())
    assert not batches.engine.scheduler.queue.new_offers
    batch = await batches.decide(active("r1"))
    await batch.offer_jobs()
    assert isinstance(replies(batch)[-1], DeferredReply)
    assert batches.engine.open["job/r1:executor"].state.status == "leased"


async def test_a_repeated_claim_ends_the_wait_of_the_first(batches):
    await batches.decide(claim(1000))
    ((answered, _),) = (await batches.decide(claim(2000))).replies
    assert answered.request == claim(1000)
    assert [command.request for command in batches.long_polls.wake_all()] == [claim(2000)]


async def test_a_long_poll_that_times_out_gets_the_current_state(batches):
    await batches.decide(active("r1"), WaitForRun("r1", 1000))
    batch = await batches.decide(seconds=1)
    await batch.decide(batches.long_polls.wake([], 1))
    assert [decode_reply(reply, RunSnapshot).status for reply in replies(batch)] == ["waiting"]


@pytest.mark.parametrize(
    ("ending", "count"),
    [
        (CheckJob("r1:executor"), 1),
        (CompleteJob("r1:executor", "token", "failed", error_code="lease_expired"), 0),
    ],
)
async def test_only_a_lease_that_the_engine_expired_is_counted(batches, ending, count):
    await batches.decide(active("r1"), claim(), StartJob("r1:executor", "token"))
    batch = await batches.decide(ending, seconds=60)
    assert batch.events[0].event.reason == "lease_expired"
    metrics = EngineMetrics(batches.engine, Backlog(1))
    metrics.on_commit(batch.events)
    assert metrics.registry.get_sample_value("memind_leases_expired_total") == count


@pytest.mark.parametrize(("cost", "counted"), [(0.25, (0.25, None)), (None, (None, 1))])
async def test_an_ended_runs_usage_is_counted_and_an_unknown_cost_is_not_zero(batches, cost, counted):
    await batches.decide(
        active("r1"), claim(), StartJob("r1:executor", "token", working_copy=True, isolated=True)
    )
    report = AttemptReport(usage=Usage(70, 5, cost))
    batch = await batches.decide(CompleteJob("r1:executor", "token", "failed", report=report))
    metrics = EngineMetrics(batches.engine, Backlog(1))
    metrics.on_commit(batch.events)
    names = "fallbacks", "input_tokens", "output_tokens", "cost_usd", "unpriced_runs"
    values = [
        metrics.registry.get_sample_value(f"memind_{name}_total", {"executor": "aider"}) for name in names
    ]
    assert values == [1, 70, 5, *counted]


async def test_an_offered_job_decides_one_of_a_thousand_parked_claims(batches, monkeypatch):
    idle = (ClaimJobs(f"w{n}", "c", EXECUTORS, 1, 1000, (f"site-{n}", "shared-*")) for n in range(1000))
    await batches.decide(*idle)
    decided, decide = [], HANDLERS[ClaimJobs].decide
    counting = Handler(lambda request, uow: decided.append(request.worker_id) or decide(request, uow))
    monkeypatch.setitem(HANDLERS, ClaimJobs, counting)
    for workspace in ("site-7", "nobody", "shared-a", "shared-b", "shared-a"):
        await (await batches.decide(active(workspace=workspace))).offer_jobs()
    assert decided == ["w7", "w0", "w1"]


async def test_a_freed_workspace_wakes_a_claim_for_its_next_job(batches):
    await batches.decide(active("r1", workspace="site"), active("r2", workspace="site"), claim())
    await (await batches.decide(ClaimJobs("w2", "c2", EXECUTORS, wait_ms=1000))).offer_jobs()
    assert batches.engine.open["job/r2:executor"].state.status == "queued"
    await (await batches.decide(CancelRun("r1"))).offer_jobs()
    assert batches.engine.open["job/r2:executor"].state.status == "leased"


@pytest.mark.parametrize("limit", ["MAX_DECIDING_SECONDS", "MAX_BATCH_BYTES"])
async def test_a_full_batch_leaves_its_other_commands_undecided(batches, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 0)
    batch = await batches.decide(observing("r1"), observing("r2"), observing("r3"))
    assert len(batch.replies) == 1
    assert [command.request.run_id for command in batch.undecided] == ["r2", "r3"]


async def test_a_preloaded_stream_is_used_only_while_it_is_current(batches):
    await batches.decide(observing("r1"))
    name, batches.unreadable = "run/r1", {"run/r1"}
    current = fold_all(batches.events)[name]
    for stream, missing in ((current, set()), (replace(current, sequence=1), {name}), (None, {name})):
        batch, preloaded = await batches.decide(), Preloaded({name: stream}, set())
        await batch.decide([QueuedCommand(CancelRun("r1"), "service", 0, preloaded=preloaded)])
        assert (preloaded.missing, replies(batch) == [b""]) == (missing, bool(missing))
        assert not batches.engine.is_loaded(name)


async def test_workers_may_list_only_so_much_but_a_known_one_is_always_renewed(batches, monkeypatch):
    monkeypatch.setattr(fleet, "MAX_LISTED", 150)
    first, second = (Heartbeat(name, (), (), tuple(map(str, range(100)))) for name in "ab")
    _, too_much, renewed = replies(await batches.decide(first, second, first))
    with refused("overloaded", "150"):
        decode_reply(too_much, HeartbeatReply)
    assert decode_reply(renewed, HeartbeatReply)
    assert decode_reply(replies(await batches.decide(second, seconds=10**7))[0], HeartbeatReply)
