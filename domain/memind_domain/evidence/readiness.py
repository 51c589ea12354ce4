"""The readiness verdict: a pure function of the evidence, service health, thresholds and time."""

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

MAX_LISTED_PORTALS = 200
"""This limit keeps a verdict within one message, even if every id is as long as it may be."""


class Evidence(NamedTuple):
    """What the verdict is computed from. The defaults mean that nothing could be read."""

    position: int = 0
    mode: Mode = "off"
    kill_switch: bool = False
    portals: Sequence[PortalWiring] = ()
    samples: SampleTotals = SampleTotals()
    samples_at_expiry: SampleTotals = SampleTotals()
    """The samples that will still be in the window after `MAX_VALIDITY`, if no new ones arrive."""
    newest: datetime | None = None
    holes: Holes | None = None
    next_overdue: datetime | None = None
    """When the grace period of the next unanswered decision ends."""
    next_window_change: datetime | None = None
    """When the next sample or hole leaves the window, or a sample's grace period ends."""
    acknowledged_at: datetime | None = None
    """When an admin last acknowledged the holes."""


def evaluate(
    evidence: Evidence,
    probes: Sequence[Probe],
    durability: Mapping[str, str] | None,
    thresholds: Thresholds,
    now: datetime,
) -> Readiness:
    wiring = _wiring(evidence, thresholds, now)
    results = [
        checks.check_wiring(wiring, thresholds),
        *checks.check_services(probes, durability),
        *checks.check_samples(evidence.samples, thresholds),
        checks.check_holes(_holes(evidence, wiring, thresholds)),
        checks.check_freshness(evidence.newest, now, thresholds),
    ]
    ready = all(check.passed for check in results)
    return Readiness(
        ready=ready,
        recommendation="manual_canary_review" if ready else "keep_shadow",
        evaluated_at=now,
        valid_until=_valid_until(evidence, ready, thresholds, now),
        window_seconds=thresholds.window_seconds,
        checks=results,
        wiring=_trimmed(wiring),
        position=evidence.position,
        revision=chain.epoch_ms(now),
    )


def should_publish(published: Readiness, verdict: Readiness) -> bool:
    """Whether `verdict` differs from the published one, or renews a "ready" that is about to expire."""
    renews = published.ready and published.valid_until - verdict.evaluated_at < MAX_VALIDITY / 4
    return _without_times(published) != _without_times(verdict) or (
        renews and verdict.valid_until > published.valid_until
    )


def _without_times(verdict: Readiness) -> object:
    """The verdict without the fields that change whenever time passes."""
    results = [
        replace(check, actual=None) if check.id == checks.FRESHNESS else check for check in verdict.checks
    ]
    return results, verdict.wiring, verdict.window_seconds


def _wiring(evidence: Evidence, thresholds: Thresholds, now: datetime) -> WiringState:
    cutoff = now - timedelta(seconds=thresholds.portal_silence_seconds)
    portals = [replace(portal, silent=portal.heard_at <= cutoff) for portal in evidence.portals]
    reports = {portal.shadow_wiring_enabled for portal in portals if not portal.silent}
    requested = evidence.mode != "off"
    effective = requested and not evidence.kill_switch and reports == {True}
    return WiringState(evidence.mode, evidence.kill_switch, requested, effective, portals)


def _holes(evidence: Evidence, wiring: WiringState, thresholds: Thresholds) -> Holes | None:
    """The holes, with each Portal that has gone silent, without stopping, since the last acknowledgement."""
    if evidence.holes is None:
        return None
    silence, acknowledged_at = timedelta(seconds=thresholds.portal_silence_seconds), evidence.acknowledged_at
    silent_since = [
        portal.heard_at + silence for portal in wiring.portals if portal.silent and not portal.stopped
    ]
    return evidence.holes._replace(
        silent=sum(acknowledged_at is None or since > acknowledged_at for since in silent_since)
    )


def _trimmed(wiring: WiringState) -> WiringState:
    def listing_order(portal: PortalWiring) -> int:
        if portal.silent:
            return 3 if portal.stopped else 1
        return 2 if portal.shadow_wiring_enabled else 0

    listed = sorted(
        sorted(wiring.portals, key=listing_order)[:MAX_LISTED_PORTALS], key=lambda each: each.portal_id
    )
    return replace(wiring, portals=listed, unlisted_portals=len(wiring.portals) - len(listed))


def _valid_until(evidence: Evidence, ready: bool, thresholds: Thresholds, now: datetime) -> datetime:
    silence = timedelta(seconds=thresholds.portal_silence_seconds)
    ends = [now + MAX_VALIDITY, evidence.next_overdue]
    ends += [portal.heard_at + silence for portal in evidence.portals if portal.heard_at + silence > now]
    window = timedelta(seconds=thresholds.window_seconds)
    ends += [portal.heard_at + silence + window for portal in evidence.portals]
    if ready and evidence.newest:
        ends.append(evidence.newest + timedelta(seconds=thresholds.max_sample_age_seconds))
    # Samples leave a busy window every second. That shortens the validity only if it could change a check.
    worst = _worst_case(evidence.samples, evidence.samples_at_expiry)
    if not (ready and all(check.passed for check in checks.check_samples(worst, thresholds))):
        ends.append(evidence.next_window_change)
    return max(now, min(end for end in ends if end))


def _worst_case(present: SampleTotals, later: SampleTotals) -> SampleTotals:
    """The worst case between two times: the good samples that will leave have left, and the bad ones remain."""
    latencies = dict(later.latencies)
    for key, count in present.latencies.items():
        if (leaving := count - later.latencies.get(key, 0)) > 0:
            unconfirmed_bin = min(key, toggle_unconfirmed(key))
            latencies[unconfirmed_bin] = latencies.get(unconfirmed_bin, 0) + leaving
    counters = {
        **later.counters,
        **{counter: present.counters.get(counter, 0) for counter in NEGATIVE_COUNTERS},
    }
    return later._replace(counters=counters, latencies=latencies)
