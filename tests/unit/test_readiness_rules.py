"""The readiness checks, and that contradictory reports never improve one."""

import math
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memind_domain import routing
from memind_domain.evidence import checks, deltas, estimates, readiness, run_evidence
from memind_domain.evidence import streams as evidence
from memind_domain.evidence.checks import Holes, SampleTotals, Thresholds
from memind_domain.evidence.readiness import MAX_VALIDITY, Evidence
from memind_domain.evidence.rollup import CONFIRMED, IN_GRACE, Rollup
from memind_domain.evidence.serials import SerialTracker
from memind_domain.evidence.window import Window
from memind_domain.log import chain
from memind_schemas.health import Probe
from memind_schemas.portal import PortalEvent
from memind_schemas.readiness import PortalWiring
from ops.portal_events import decision, native, sample

NOW = datetime(2027, 1, 1, 12, tzinfo=UTC)
SECOND = timedelta(seconds=1)
DURABLE = {"fsync": "on", "synchronous_commit": "remote_write"}


def samples(count=100, latencies=None, sessions=10, pending=0, **counters):
    clean = dict.fromkeys([CONFIRMED, "completed", "measured", "native:succeeded"], count)
    return SampleTotals(clean | counters, latencies or {12: count}, sessions, pending)


def portal(enabled=True, seconds_ago=0):
    return PortalWiring("p1", NOW - seconds_ago * SECOND, False, enabled, False, False)


GOOD = Evidence(1, "shadow", False, [portal()], samples(), samples(), NOW, Holes())


def evaluated(probes=(), durability=DURABLE, now=NOW, **changes):
    return readiness.evaluate(GOOD._replace(**changes), probes, durability, Thresholds(), now)


def missing(**changes):
    return {check.id: check.missing for check in evaluated(**changes).checks if not check.passed}


def test_good_evidence_recommends_a_review():
    verdict = evaluated(
        samples=samples(latencies={estimates.latency_bin_of(2000): 95, 9000: 5}, unjoined=50, pending=50)
    )
    assert (verdict.ready, verdict.recommendation) == (True, "manual_canary_review")


def test_absent_evidence_fails_every_check():
    verdict = readiness.evaluate(Evidence(), [Probe("database", False, "down")], None, Thresholds(), NOW)
    assert [check.passed for check in verdict.checks] == [False] * 13
    assert all(check.missing for check in verdict.checks)


@pytest.mark.parametrize(
    ("changes", "check", "words"),
    [
        ({"mode": "off"}, "shadow_wiring_enabled", "a routing mode other than off"),
        ({"kill_switch": True}, "shadow_wiring_enabled", "the kill switch turned off"),
        (
            {"portals": [portal(seconds_ago=300)], "acknowledged_at": NOW},
            "shadow_wiring_enabled",
            "a wiring report",
        ),
        ({"portals": [portal(), portal(False)]}, "shadow_wiring_enabled", "enabled on p1"),
        ({"probes": [Probe("ingest", False, "does not answer")]}, "service_healthy", "a healthy ingest"),
        ({"samples": samples(99)}, "sample_volume", "1 more sample"),
        ({"samples": samples(sessions=7)}, "session_coverage", "3 more sessions"),
        ({"samples": samples(completed=99, failed=1)}, "success_rate", "10 more clean samples"),
        ({"samples": samples(1000, skipped=1)}, "skip_rate", "1 skipped observation"),
        (
            {"samples": samples(measured=94, unmeasured=6)},
            "latency_coverage",
            "20 more samples with a latency",
        ),
        ({"samples": samples(latencies={12: 94, 2050: 6})}, "latency_p95", "50 ms lower"),
        ({"samples": samples(unjoined=7, pending=1)}, "native_terminal_coverage", "14 more samples"),
        ({"holes": Holes(lost=2)}, "evidence_complete", "2 lost events"),
        ({"newest": NOW - 3600 * SECOND}, "sample_freshness", "under 3600 s old"),
    ],
)
def test_each_check_fails_alone_and_says_what_is_missing(changes, check, words):
    assert list(missing(**changes)) == [check]
    assert words in missing(**changes)[check]


@pytest.mark.parametrize("setting", DURABLE)
def test_durability_needs_both_fsync_and_synchronous_commit(setting):
    assert list(missing(durability=DURABLE | {setting: "off"})) == ["durable_checkpoint", "durable_job_store"]


@pytest.mark.parametrize(
    ("changes", "seconds"),
    [
        ({}, 60),
        ({"portals": [portal(seconds_ago=290)]}, 10),
        ({"newest": NOW - 3580 * SECOND}, 20),
        ({"next_overdue": NOW + 30 * SECOND}, 30),
        ({"next_window_change": NOW + SECOND, "samples": samples(200)}, 60),
        ({"next_window_change": NOW + SECOND, "samples_at_expiry": samples(99)}, 1),
        # The fast samples may leave before the slow ones do.
        ({"next_window_change": NOW + SECOND, "samples": samples(200, {12: 190, 9000: 10})}, 1),
    ],
)
def test_ready_expires_before_time_alone_could_change_it(changes, seconds):
    verdict = evaluated(**changes)
    assert (verdict.ready, verdict.valid_until) == (True, NOW + seconds * SECOND)


def test_a_verdict_is_published_only_if_it_changed_or_needs_renewing():
    assert not readiness.should_publish(evaluated(), evaluated(now=NOW + 5 * SECOND, position=99))
    assert not readiness.should_publish(
        evaluated(mode="off"), evaluated(mode="off", now=NOW + 2 * MAX_VALIDITY)
    )
    assert readiness.should_publish(evaluated(), evaluated(samples=samples(101)))
    assert readiness.should_publish(evaluated(), evaluated(now=NOW + MAX_VALIDITY - SECOND))


@given(st.floats(0, 86_400_000))
def test_a_latency_is_rounded_up_by_no_more_than_the_bound(latency):
    assert latency <= estimates.latency_bin_of(latency) <= max(latency * 1.025, math.ceil(latency))


@given(st.lists(st.integers(1, 20), min_size=1))
def test_the_gaps_are_the_serials_not_received(serials):
    tracker = SerialTracker()
    for serial in serials:
        tracker.receive(serial, 1, NOW)
    lost = [serial for gap in tracker.gaps for serial in range(gap.first, gap.last + 1)]
    assert lost == sorted(set(range(1, max(serials))) - set(serials))


TIMES = st.sampled_from([chain.epoch_ms(NOW - age * SECOND) for age in (5, 2000, 100_000)])
REPORTS = st.builds(
    sample,
    st.just("r"),
    st.sampled_from(run_evidence.OUTCOMES),
    TIMES,
    latencyMs=st.sampled_from([None, 5, 9000]),
    sessionBucket=st.sampled_from([None, 1, 2]),
    synthetic=st.booleans(),
    taskType=st.sampled_from(["page_data", "refactor"]),
)


def merged(events):
    state = run_evidence.RunEvidence()
    for event in events:
        state = run_evidence.evolve(state, evidence.record(msgspec.convert(event, PortalEvent), NOW), 1)
    return state


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("workflows", [(), ("code-run-v1",)])
def test_a_decision_awaits_an_outcome_only_if_its_run_is_observed(killed, stopped, workflows):
    config = routing.RoutingConfig("shadow", frozenset(workflows), stopped=stopped)
    planned = decision("r", reason=routing.nominate(config, killed, "code-run-v1", "u1").reason)
    assert bool(merged([planned]).unanswered) == routing.is_shadowed(config, killed, "code-run-v1")


@pytest.mark.parametrize(
    "other", [{"reason": "workflow_not_allowlisted"}, {"mode": "canary"}, {"synthetic": True}]
)
def test_an_outcome_is_expected_if_any_of_a_runs_decisions_calls_for_one(other):
    both = [decision("r", **other), decision("r")]
    assert merged(both).unanswered == merged(both[::-1]).unanswered is not None


def scores(events):
    """Each check's value (higher is better) for this run, among others that put every check near its limit."""
    rollups = defaultdict(Rollup)
    for delta in deltas.for_run(merged(events)):
        for seconds in 86_400, 900:
            if delta.key.start >= Window(NOW, seconds).start:
                rollups[seconds].apply(delta, 1)
    whole = rollups[86_400]
    whole.add(samples(18, failed=1, unmeasured=1, unjoined=1).counters, {12: 18, 3000: 1}, {})
    totals = SampleTotals(
        whole.counters, whole.latencies, sum(whole.sessions.values()), rollups[900].counters[IN_GRACE]
    )
    found = {check.id: check.actual for check in checks.check_samples(totals, Thresholds())}
    return found | {name: -found[name] for name in ("skip_rate", "latency_p95")}


@settings(max_examples=400)
@given(REPORTS, REPORTS, st.booleans())
def test_a_contradiction_never_improves_a_check(one, other, ended):
    rest = [native("r")] if ended else []
    assert merged([one, other, *rest]) == merged([*rest, other, one, other])
    alone, both = scores([one, *rest]), scores([one, other, *rest])
    assert {name for name in alone if both[name] > alone[name]} == set()


def test_a_silent_portal_is_a_hole_until_it_is_acknowledged_while_it_is_silent():
    portals = [portal(), portal(seconds_ago=400)]
    hole = {"evidence_complete": "1 silent Portal to be resent or acknowledged"}
    assert missing(portals=portals) == missing(portals=portals, acknowledged_at=NOW - 101 * SECOND) == hole
    assert missing(portals=portals, acknowledged_at=NOW - 99 * SECOND) == {}


def test_a_verdict_is_valid_only_until_a_silent_portal_leaves_the_window():
    verdict = evaluated(portals=[portal(), portal(seconds_ago=300 + 86_400 - 7)])
    assert (verdict.ready, verdict.valid_until) == (False, NOW + 7 * SECOND)
