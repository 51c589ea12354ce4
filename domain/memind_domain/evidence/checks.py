"""The readiness checks. A check fails when there is no evidence, and each failure says what is missing."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from memind_domain.evidence.estimates import percentile, rate, smallest_sufficient
from memind_domain.evidence.figures import lower_bound, native_join, outcomes
from memind_domain.evidence.rollup import CONFIRMED
from memind_domain.wording import first_few
from memind_schemas.base import Record
from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.health import Probe
from memind_schemas.readiness import ReadinessCheck, WiringState

FRESHNESS = "sample_freshness"

_MAX_PORTALS_NAMED = 5

_DURABILITY = "Check that PostgreSQL answers, and that neither `fsync` nor `synchronous_commit` is off."
_REMEDIES = {
    "shadow_wiring_enabled": "Set routing to shadow mode, and run every Portal with "
    f"`{SETTING_PREFIX}SHADOW_OBSERVATION_ENABLED=1`.",
    "service_healthy": "Restart the service that is named. `doctor` finds out why it is down.",
    "durable_checkpoint": _DURABILITY,
    "durable_job_store": _DURABILITY,
    "sample_volume": "Let Portal observe more tasks. Synthetic ones do not count.",
    "session_coverage": f"Wait for more users, and check that Portal has `{SETTING_PREFIX}SESSION_SECRET`.",
    "success_rate": "Fix the causes of the shadow error codes. Clean samples then raise the bound.",
    "skip_rate": "The shadow error codes say why Portal skipped. A skip counts until it leaves the window.",
    "latency_coverage": "Have Portal send `latencyMs` with every shadow outcome.",
    "latency_p95": "Check the engine's load, and the network between it and Portal.",
    "native_terminal_coverage": "Have Portal send `native_run_finished` for every task that it observes.",
    "evidence_complete": "Have Portal send the events again, corrected, and reconnect any Portal that is silent. "
    "If they are gone for good, run `shadow acknowledge`.",
    FRESHNESS: "Check that Portal is running tasks, and that its events reach the orchestrator.",
}


class Thresholds(Record):
    """The limits that the checks compare against. docs/readiness.md describes each."""

    window_seconds: int = 86_400
    min_samples: int = 100
    min_sessions: int = 10
    min_success_rate: float = 0.95
    max_skip_rate: float = 0.0
    min_latency_coverage: float = 0.95
    max_latency_p95_ms: int = 2000
    min_native_coverage: float = 0.95
    max_sample_age_seconds: int = 3600
    portal_silence_seconds: int = 300
    outcome_grace_seconds: int = 300
    native_grace_seconds: int = 900


class SampleTotals(NamedTuple):
    """The sum of the sample rollups in a window."""

    counters: Mapping[str, int] = {}
    latencies: Mapping[int, int] = {}
    sessions: int = 0
    pending: int = 0
    """Samples that have no Native outcome yet, and are still in their grace period."""


class Holes(NamedTuple):
    """Counts of the evidence that is missing from the window, and has not been resent or acknowledged."""

    refused: int = 0
    lost: int = 0
    unanswered: int = 0
    silent: int = 0
    """Portals that have stopped reporting, and so may hold events that they have not sent."""


def check_wiring(wiring: WiringState, thresholds: Thresholds) -> ReadinessCheck:
    reporting = [portal for portal in wiring.portals if not portal.silent]
    closed = [portal.portal_id for portal in reporting if not portal.shadow_wiring_enabled]
    missing = []
    if not wiring.requested:
        missing.append("a routing mode other than off")
    if wiring.kill_switch:
        missing.append("the kill switch turned off")
    if not reporting:
        missing.append(f"a wiring report from a Portal in the last {thresholds.portal_silence_seconds} s")
    if closed:
        missing.append(f"shadow observation enabled on {first_few(closed, _MAX_PORTALS_NAMED)}")
    return _nothing_missing("shadow_wiring_enabled", missing)


def check_services(probes: Sequence[Probe], durability: Mapping[str, str] | None) -> list[ReadinessCheck]:
    """`durability` holds PostgreSQL's settings that make a commit durable, or is None if it did not answer."""
    unhealthy = [f"a healthy {probe.name} ({probe.detail})" for probe in probes if not probe.ok]
    if durability is None:
        unsafe = ["an answer from PostgreSQL"]
    else:
        unsafe = [f"{name} turned on in PostgreSQL" for name, value in durability.items() if value == "off"]
    # Runs and jobs are streams of one log, so they are durable together or not at all.
    return [
        _nothing_missing("service_healthy", unhealthy),
        _nothing_missing("durable_checkpoint", unsafe),
        _nothing_missing("durable_job_store", unsafe),
    ]


def check_samples(samples: SampleTotals, thresholds: Thresholds) -> list[ReadinessCheck]:
    measured, unmeasured = samples.counters.get("measured", 0), samples.counters.get("unmeasured", 0)
    native = native_join(samples.counters, samples.pending)
    joined = native.succeeded + native.failed + native.cancelled
    return [
        _enough("sample_volume", samples.counters.get(CONFIRMED, 0), thresholds.min_samples, "sample"),
        _enough("session_coverage", samples.sessions, thresholds.min_sessions, "session"),
        _success(samples, thresholds.min_success_rate),
        _skips(samples, thresholds.max_skip_rate),
        _coverage("latency_coverage", measured, unmeasured, thresholds.min_latency_coverage, "a latency"),
        _latency(samples, thresholds.max_latency_p95_ms),
        _coverage(
            "native_terminal_coverage",
            joined,
            native.missing,
            thresholds.min_native_coverage,
            "a Native outcome",
        ),
    ]


def check_holes(holes: Holes | None) -> ReadinessCheck:
    if holes is None:
        return ReadinessCheck("evidence_complete", False, None, 0, "evidence that can be read", _DURABILITY)
    nouns = "refused event", "lost event", "missing shadow outcome", "silent Portal"
    listed = ", ".join(_plural(count, noun) for count, noun in zip(holes, nouns, strict=True) if count)
    return _check("evidence_complete", not listed, sum(holes), 0, f"{listed} to be resent or acknowledged")


def check_freshness(newest: datetime | None, now: datetime, thresholds: Thresholds) -> ReadinessCheck:
    age = None if newest is None else max(0, int((now - newest).total_seconds()))
    oldest = thresholds.max_sample_age_seconds
    return _check(FRESHNESS, age is not None and age < oldest, age, oldest, f"a sample under {oldest} s old")


def _success(samples: SampleTotals, required: float) -> ReadinessCheck:
    counts = outcomes(samples.counters)
    more = smallest_sufficient(
        lambda more: (lower_bound(counts.completed + more, counts.total + more) or -1) >= required
    )
    bound = lower_bound(counts.completed, counts.total)
    return _check("success_rate", not more, bound, required, _plural(more, "more clean sample"))


def _skips(samples: SampleTotals, allowed: float) -> ReadinessCheck:
    counts = outcomes(samples.counters)
    if (actual := rate(counts.skipped, counts.total)) is None:
        return _check("skip_rate", False, None, allowed, "a sample")
    missing = f"{_plural(counts.skipped, 'skipped observation')} to leave the window"
    return _check("skip_rate", actual <= allowed, actual, allowed, missing)


def _latency(samples: SampleTotals, allowed: int) -> ReadinessCheck:
    if (p95 := percentile(samples.latencies, 95)) is None:
        return _check("latency_p95", False, None, allowed, "a sample with a latency")
    return _check("latency_p95", p95 <= allowed, p95, allowed, f"a P95 that is {p95 - allowed} ms lower")


def _coverage(name: str, having: int, lacking: int, required: float, what: str) -> ReadinessCheck:
    actual = rate(having, having + lacking)
    if actual is None or required == 1:
        missing = f"{what} for every sample" if lacking else f"a sample with {what}"
    else:
        more = smallest_sufficient(lambda more: (having + more) / (having + lacking + more) >= required)
        missing = f"{_plural(more, 'more sample')} with {what}"
    return _check(name, actual is not None and actual >= required, actual, required, missing)


def _enough(name: str, actual: int, required: int, noun: str) -> ReadinessCheck:
    return _check(name, actual >= required, actual, required, _plural(required - actual, f"more {noun}"))


def _nothing_missing(name: str, missing: Sequence[str]) -> ReadinessCheck:
    return _check(name, not missing, not missing, True, "; ".join(missing))


def _check(name: str, passed: bool, actual: float | None, required: float, missing: str) -> ReadinessCheck:
    if passed:
        return ReadinessCheck(name, True, actual, required, None)
    return ReadinessCheck(name, False, actual, required, missing, _REMEDIES[name])


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
