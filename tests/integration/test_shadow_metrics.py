"""Compares the metrics with an independent computation that shares no code with the product."""

import math
import random
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest
from msgspec import convert

from memind_domain.evidence import figures, streams
from memind_domain.evidence.window import Window
from memind_orchestrator.store import reading
from memind_projections.readiness import ReadinessProjection
from memind_projections.shadow import ShadowProjection
from memind_schemas import feeds
from memind_schemas.metrics import CanaryUsage
from memind_schemas.portal import HandoffConcluded, PortalEvent
from memind_schemas.results import Usage
from memind_schemas.stored import RecordedEvent
from ops.harness import caught_up
from ops.portal_events import ago, decision, deliver, native, sample
from tests.support import new_id, refused

TASKS = "page_data", "refactor"
OUTCOMES = "completed", "failed", "skipped"
STATUSES = "succeeded", "cancelled", "failed"


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


def reports_of(run, rng):
    """One run in five gets conflicting reports. None is near the end of the grace period for Native's outcome."""

    def some_time():
        return ago(rng.choice([rng.uniform(0, 600), rng.uniform(1000, 4000), rng.uniform(1000, 200_000)]))

    def some_sample():
        outcome = rng.choices(OUTCOMES, (8, 1, 1))[0]
        return sample(
            run,
            outcome,
            rng.choice([time, time, some_time()]),
            taskType=task,
            latencyMs=rng.choice([None, *(rng.lognormvariate(5, 1.5) for _ in range(5))]),
            errorCode=None if outcome == "completed" else f"{outcome}_code",
            sessionBucket=rng.choice([None, session, session, rng.randrange(1024)]),
            synthetic=rng.random() < 0.1,
        )

    task, time, session = rng.choice(TASKS), some_time(), rng.randrange(1024)
    selected = {"candidateEngine": "orchestrator", "reason": "rollout_percent"} if rng.random() < 0.3 else {}
    yield decision(
        run, time, taskType=task, sessionBucket=session, configVersion=rng.randint(1, 2), **selected
    )
    for _ in range(rng.choices((1, 2, 3), (8, 1, 1))[0]):
        yield some_sample()
    for _ in range(rng.choices((0, 1, 2), (2, 7, 1))[0]):
        yield native(run, rng.choices(STATUSES, (8, 1, 1))[0], time)


@pytest.fixture(scope="module")
def delivered():
    return []


@pytest.fixture
async def runs(stack, delivered):
    if not delivered:
        rng = random.Random(1)
        events = [event for run in range(1200) for event in reports_of(f"r{run}", rng)]
        events = [event | {"bootId": "b", "serial": 2 * n} for n, event in enumerate(events, 1)]
        bad = [event | {"stray": 1} for event in rng.sample(events, 20)]
        sent = events + rng.sample(events, 500) + bad
        rng.shuffle(sent)
        await deliver(stack, sent)
        delivered += events
    by_run = defaultdict(lambda: defaultdict(list))
    for event in delivered:
        kind = (
            "sample" if "shadow" in event["type"] else "native" if "native" in event["type"] else "decision"
        )
        by_run[event["runId"]][kind].append(
            {"at": event["timestamp"], "type": event["type"], **event["data"]}
        )
    return list(by_run.values())


def worst_status(run):
    return max((each["status"] for each in run["native"]), key=STATUSES.index, default=None)


def expected(runs, since, task):
    counts, sessions, sure, unsure = Counter(), set(), [], []
    for run in runs:
        reports = run["sample"]
        inside = [each["at"] >= since.timestamp() * 1000 for each in reports]
        real = [not each["synthetic"] for each in reports]
        if not (any(inside) and any(real)) or task not in (None, reports[0]["taskType"]):
            continue
        confirmed = all(inside) and all(real)
        outcome = max((each["type"].rpartition("_")[2] for each in reports), key=OUTCOMES.index)
        counts[outcome] += confirmed or outcome != "completed"
        latencies = [each["latencyMs"] for each in reports if "latencyMs" in each]
        measured = len(latencies) == len(reports)
        counts["measured"] += confirmed and measured
        counts["unmeasured"] += not measured
        if latencies:
            (sure if confirmed and measured else unsure).append(max(latencies))
        if confirmed and len(buckets := {each.get("sessionBucket") for each in reports}) == 1:
            sessions |= buckets - {None}
        if status := worst_status(run):
            counts[f"native {status}"] += confirmed
        else:
            counts[
                "pending" if confirmed and min(each["at"] for each in reports) > ago(900) else "missing"
            ] += 1
    unsure.sort(reverse=True)
    choices = (sorted(sure + unsure[:slowest]) for slowest in range(len(unsure) + 1))
    return counts, len(sessions), max(each[math.ceil(len(each) * 95 / 100) - 1] for each in choices)


@pytest.mark.parametrize("task", [None, "refactor"])
@pytest.mark.parametrize("seconds", [47, 333, 3600, 86_400, 30 * 86_400])
async def test_shadow_metrics_match_an_independent_computation(client, runs, seconds, task):
    got = await client.shadow_metrics(window_seconds=seconds, task_type=task)
    counts, sessions, p95 = expected(runs, got.since, task)

    assert timedelta(0) <= got.since - (got.evaluated_at - timedelta(seconds=seconds)) < timedelta(seconds=1)
    assert [got.completed, got.failed, got.skipped] == [counts[outcome] for outcome in OUTCOMES]
    assert got.success_rate == counts["completed"] / sum(counts[outcome] for outcome in OUTCOMES)
    assert got.latency_coverage == counts["measured"] / (counts["measured"] + counts["unmeasured"])
    assert p95 <= got.latency_p95_ms <= max(p95 * 1.025, p95 + 1)
    assert got.sessions == sessions
    assert [getattr(got.native, each) for each in STATUSES] == [counts[f"native {each}"] for each in STATUSES]
    assert (got.native.pending, got.native.missing) == (counts["pending"], counts["missing"])
    assert got.error_codes == +Counter(failed_code=counts["failed"], skipped_code=counts["skipped"])
    assert sum(point.total for point in got.series) == got.total
    assert sum(each.total for each in got.task_types.values()) == got.total


async def test_dry_run_and_native_figures_match_too(client, runs):
    got, canary = await client.dry_run_metrics(), await client.canary_metrics()

    def within(since):
        return [run for run in runs if run["decision"][0]["at"] >= since.timestamp() * 1000]

    decisions = [run["decision"][0] for run in within(got.since)]
    assert got.reasons == Counter(each["reason"] for each in decisions)
    assert got.task_types == Counter(each["taskType"] for each in decisions)
    assert got.candidate_rate == got.reasons["rollout_percent"] / len(decisions)
    assert got.sessions == len({each["sessionBucket"] for each in decisions})
    assert got.native.pending + got.native.missing == sum(not run["native"] for run in within(got.since))

    ended = Counter((run["decision"][0]["configVersion"], worst_status(run)) for run in within(canary.since))
    assert [each.routing_version for each in canary.versions] == [2, 1]
    for each in canary.versions:
        assert [getattr(each.native, status) for status in STATUSES] == [
            ended[each.routing_version, status] for status in STATUSES
        ]
    for status in STATUSES:
        total = sum(number for (_, each), number in ended.items() if each == status)
        assert getattr(canary.overall.native, status) == total
        assert sum(getattr(point.native, status) for point in canary.series) == total


@pytest.mark.parametrize("kind", [ShadowProjection, ReadinessProjection])
async def test_tables_do_not_depend_on_the_batches(db, runs, kind):
    await caught_up(db)
    fresh = kind(f"fresh_{kind.name}")
    await db.execute(f"create schema {fresh.schema}")
    await fresh.create(db)
    for start in range(0, await reading.head_position(db), 97):

        async def earlier(streams, through=start):
            return await reading.histories(db, streams, through)

        await fresh.apply(db, await reading.span(db, start, start + 97, kind.kinds), earlier)
    for table in kind.tables:
        live, again = [await db.fetch(f"table {schema}.{table}") for schema in (kind().schema, fresh.schema)]
        assert Counter(map(tuple, live)) == Counter(map(tuple, again)), table


async def test_handoffs_are_counted_by_routing_version(db):
    now, model = datetime.now(UTC), ShadowProjection("handoffs")
    await db.execute("create schema handoffs")
    await model.create(db)
    events = [
        *[HandoffConcluded(3, "page_data", "succeeded", None, (), 4000)] * 8,
        *[HandoffConcluded(3, "page_data", "failed", "timeout", (), 60_000)] * 2,
        HandoffConcluded(3, "page_data", "declined", "gates_closed", ("adapter", "admission"), 0),
        HandoffConcluded(4, "page_data", "declined", "withdrawn", (), 5),
    ]
    await model.apply(
        db, [RecordedEvent(n, f"handoff/{n}", 1, now, each) for n, each in enumerate(events)], None
    )

    parts = await model.rollups.rows(db, ["handoff"], Window(now, 60))
    fourth, third = figures.canary(figures.WindowRollups(Window(now, 60), None, 0, parts, 0)).versions
    ours = third.orchestrator
    assert (ours.total, ours.success_rate, ours.duration_p50_ms, ours.duration_p95_ms) == (
        10,
        0.8,
        4000,
        60_000,
    )
    assert ours.success_rate_interval == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert (third.declined, third.closed_gates) == (1, {"adapter": 1, "admission": 1})
    assert (fourth.orchestrator.success_rate, fourth.decline_reasons) == (None, {"withdrawn": 1})


async def fold(db, now, batches):
    """Fold batches of `(stream, event)` into a new read model. Returns its canary figures and overdue decisions."""
    model, window = ShadowProjection(f"fold_{new_id().replace('-', '')}"), Window(now, 60)
    await db.execute(f"create schema {model.schema}")
    await model.create(db)
    for batch in batches:
        await model.apply(db, [RecordedEvent(1, stream, 1, now, event) for stream, event in batch], None)
    rows = await model.rollups.rows(db, ["handoff", "proposal", "native", "rescue"], window)
    [stats] = figures.canary(figures.WindowRollups(window, None, 0, rows, 0)).versions
    return stats, (await model.unanswered(db, window, timedelta(0), 0)).overdue


def concluded(status, run_id="r", **fields):
    return streams.handoff_stream(run_id), HandoffConcluded(1, "page_data", status, "why", (), 5, **fields)


@pytest.mark.parametrize(("status", "is_rescue"), [("failed", True), ("declined", False)])
async def test_a_rescue_is_kept_apart_in_any_order_even_if_portal_reports_a_native_run(db, status, is_rescue):
    reports = [convert(each, PortalEvent) for each in (decision("a/b"), native("a/b"))]
    now = datetime.now(UTC)
    events = [(streams.stream_of(each.event_id), streams.record(each, now)) for each in reports]
    for order in permutations([*events, concluded(status, "a/b", native_may_run=True)]):
        stats, overdue = await fold(db, now, [[each] for each in order])
        counts = stats.orchestrator.failed, stats.fallbacks, stats.rescues.total, stats.native.total, overdue
        assert counts == ((1, 1, 1, 0, 0) if is_rescue else (0, 0, 0, 1, 1))


async def test_usage_is_summed_with_proposals_apart_and_an_unknown_cost_is_not_zero(db):
    events = [
        concluded("succeeded", usage=Usage(100, 10, 0.1)),
        concluded("failed", usage=Usage(200, 20, 0.2)),
        concluded("succeeded"),
        concluded("succeeded", proposal=True, usage=Usage(5, 1, 0.5)),
        concluded("failed", proposal=True, usage=Usage(7, 2, None)),
        concluded("declined", proposal=True),
    ]
    stats, _ = await fold(db, datetime.now(UTC), [events])
    assert (stats.orchestrator.total, stats.proposals.total, stats.declined) == (3, 2, 1)
    assert stats.orchestrator.usage == CanaryUsage(2, 300, 30, 0.3, 0, 0.3)
    assert stats.proposals.usage == CanaryUsage(2, 12, 3, None, 1, 0.5)
    assert stats.native.usage is None


async def test_absurd_usage_does_not_stop_the_projector(db):
    events = [concluded("failed", usage=Usage(2**53 - 1, 0, 1e9))] * 3000
    stats, _ = await fold(db, datetime.now(UTC), [events])
    assert stats.orchestrator.usage.metered_runs == 3000


async def test_a_rate_over_nothing_is_null_and_a_window_is_bounded(client):
    nothing = await client.shadow_metrics(task_type="unheard_of")
    assert (nothing.total, nothing.success_rate, nothing.latency_p95_ms) == (0, None, None)
    with refused("invalid_request", "30 days"):
        await client.shadow_metrics(window_seconds=31 * 86_400)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ((), "latencyP95Ms"),
        (("--window", " 2H", "--series"), "FROM"),
        (("--json",), '"successRate":'),
        (("dry-run",), "canary_not_selected"),
        (("canary",), "95% INTERVAL"),
        (("refused",), "stray"),
    ],
)
async def test_the_command_shows_each_kind_of_figure(stack, runs, arguments, shown):
    result = stack.cli("shadow", *arguments)
    assert result.returncode == 0, result.stderr
    assert shown in result.stdout


async def test_the_stream_carries_the_metrics(stack, client, runs):
    async with client.subscribe(feeds.SHADOW) as updates:
        await deliver(stack, [sample("streamed", taskType="streamed")])
        async for update in updates:
            if "streamed" in update.state.task_types:
                break
    assert update.revision == update.state.revision
    assert update.state.task_types["streamed"] == (await client.shadow_metrics()).task_types["streamed"]
