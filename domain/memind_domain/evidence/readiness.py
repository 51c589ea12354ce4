"""The verdict: a pure function of the evidence, the services' health, the thresholds and the time."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from memind_domain.evidence import checks
from memind_domain.evidence.checks import Holes, SampleTotals, Thresholds
from memind_domain.evidence.deltas import NEGATIVE_COUNTERS
from memind_domain.evidence.estimates import toggle_unconfirmed
from memind_domain.log import chain
from memind_schemas.health import Probe
from memind_schemas.readiness import PortalWiring, Readiness, WiringState
from memind_schemas.routing import Mode

MAX_VALIDITY = timedelta(seconds=60)
"""The longest that a verdict is valid."""


class Evidence(NamedTuple):
    """As it stands by default, nothing could be read."""

    position: int = 0
    mode: Mode = "off"
    kill_switch: bool = False
    portals: Sequence[PortalWiring] = ()
    samples: SampleTotals = SampleTotals()
    samples_at_expiry: SampleTotals = SampleTotals()
    """What will be left of them, if nothing new arrives."""
    newest: datetime | None = None
    holes: Holes | None = None
    next_overdue: datetime | None = None
    """When the grace of the next unanswered decision ends."""
    next_window_change: datetime | None = None
    """When the next sample or hole leaves the window, or a sample's grace ends."""


def evaluate(
    evidence: Evidence,
    probes: Sequence[Probe],
    durability: Mapping[str, str] | None,
    limits: Thresholds,
    now: datetime,
) -> Readiness:
    wiring = _wiring(evidence, limits, now)
    found = [
        checks.check_wiring(wiring, limits),
        *checks.check_services(probes, durability),
        *checks.check_samples(evidence.samples, limits),
        checks.check_holes(evidence.holes),
        checks.check_freshness(evidence.newest, now, limits),
    ]
    ready = all(check.passed for check in found)
    return Readiness(
        ready=ready,
        recommendation="manual_canary_review" if ready else "keep_shadow",
        evaluated_at=now,
        valid_until=_valid_until(evidence, ready, limits, now),
        window_seconds=limits.window_seconds,
        checks=found,
        wiring=wiring,
        position=evidence.position,
        revision=chain.epoch_ms(now),
    )


def should_publish(told: Readiness, verdict: Readiness) -> bool:
    """Whether a subscriber must hear of `verdict`: it differs, or it renews a "ready" that is running out."""
    renews = told.ready and told.valid_until - verdict.evaluated_at < MAX_VALIDITY / 4
    return _substance(told) != _substance(verdict) or (renews and verdict.valid_until > told.valid_until)


def _substance(verdict: Readiness) -> object:
    """All but what changes with every tick of the clock."""
    found = [
        replace(check, actual=None) if check.id == checks.FRESHNESS else check for check in verdict.checks
    ]
    return found, verdict.wiring, verdict.window_seconds


def _wiring(evidence: Evidence, limits: Thresholds, now: datetime) -> WiringState:
    cutoff = now - timedelta(seconds=limits.portal_silence_seconds)
    portals = [replace(portal, silent=portal.heard_at <= cutoff) for portal in evidence.portals]
    reports = {portal.shadow_wiring_enabled for portal in portals if not portal.silent}
    requested = evidence.mode != "off"
    effective = requested and not evidence.kill_switch and reports == {True}
    return WiringState(evidence.mode, evidence.kill_switch, requested, effective, portals)


def _valid_until(evidence: Evidence, ready: bool, limits: Thresholds, now: datetime) -> datetime:
    silence = timedelta(seconds=limits.portal_silence_seconds)
    ends = [now + MAX_VALIDITY, evidence.next_overdue]
    ends += [portal.heard_at + silence for portal in evidence.portals if portal.heard_at + silence > now]
    if ready and evidence.newest:
        ends.append(evidence.newest + timedelta(seconds=limits.max_sample_age_seconds))
    # A busy window shifts every second. That matters only if it could tip a check.
    worst = _at_worst(evidence.samples, evidence.samples_at_expiry)
    if not (ready and all(check.passed for check in checks.check_samples(worst, limits))):
        ends.append(evidence.next_window_change)
    return max(now, min(end for end in ends if end))


def _at_worst(present: SampleTotals, later: SampleTotals) -> SampleTotals:
    """No moment between the two is worse than this: all the good that will leave has, and none of the bad."""
    latencies = dict(later.latencies)
    for key, count in present.latencies.items():
        if (leaving := count - later.latencies.get(key, 0)) > 0:
            in_doubt = min(key, toggle_unconfirmed(key))
            latencies[in_doubt] = latencies.get(in_doubt, 0) + leaving
    facts = {**later.facts, **{fact: present.facts.get(fact, 0) for fact in NEGATIVE_COUNTERS}}
    return later._replace(facts=facts, latencies=latencies)
