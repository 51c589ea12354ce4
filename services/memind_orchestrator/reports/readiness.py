"""Collects the evidence for readiness. A service that is down or behind fails a check instead of raising."""

import asyncio
from datetime import datetime, timedelta

from memind_domain import routing
from memind_domain.evidence import readiness
from memind_domain.evidence.checks import Holes, SampleTotals, Thresholds
from memind_domain.evidence.readiness import MAX_VALIDITY, Evidence
from memind_domain.evidence.rollup import count_sessions, sum_counters, sum_latencies
from memind_domain.evidence.streams import ACKNOWLEDGEMENTS
from memind_domain.evidence.window import Window, from_epoch_second
from memind_orchestrator import probes
from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.runtime.process import now
from memind_orchestrator.store import checkpoints, diagnostics, status
from memind_orchestrator.store.database import Database
from memind_projections import readiness as read_model
from memind_projections.projection import Connection
from memind_projections.routing import RoutingProjection
from memind_projections.shadow import ShadowProjection
from memind_schemas.codec import decoder
from memind_schemas.errors import Refusal
from memind_schemas.feeds import CURRENT, READINESS
from memind_schemas.health import Probe
from memind_schemas.pages import Consistency
from memind_schemas.readiness import Readiness
from memind_schemas.routing import RoutingSnapshot

_TIMEOUT_SECONDS = 3.0
_POLL_SECONDS = 0.01

_SHADOW, _READINESS, _ROUTING = _MODELS = (
    ShadowProjection(),
    read_model.ReadinessProjection(),
    RoutingProjection(),
)


async def evaluate(
    database: Database, broker: ReconnectingConnection, limits: Thresholds, consistency: Consistency
) -> Readiness:
    health = await probes.health(database, broker)
    # The verdict's own publisher is not healthy until it has published one.
    own = probes.publisher_of(READINESS.name)
    failed_probes = [probe for probe in health.probes if not probe.ok and probe.name != own]
    evidence, durability, time = Evidence(), None, now()
    try:
        async with database.connection(_TIMEOUT_SECONDS) as db:
            durability = await diagnostics.settings(db, "fsync", "synchronous_commit")
        if not failed_probes and consistency == "strong":
            failed_probes += await _lagging(database, broker)
        time = now()
        async with database.transaction(_TIMEOUT_SECONDS, repeatable_read=True) as db:
            evidence = await _evidence(db, limits, time)
    except Refusal as refusal:
        failed_probes.append(Probe("store of evidence", False, refusal.message))
    return readiness.evaluate(evidence, failed_probes, durability, limits, time)


async def _lagging(database: Database, broker: ReconnectingConnection) -> list[Probe]:
    """A failed probe for each read model that does not reach the log's current head in time."""
    head, behind = None, list(_MODELS)
    deadline = asyncio.get_running_loop().time() + _TIMEOUT_SECONDS
    while behind and asyncio.get_running_loop().time() < deadline:
        if head is not None:
            await asyncio.sleep(_POLL_SECONDS)
        async with database.connection(_TIMEOUT_SECONDS) as db:
            positions = [await checkpoints.read(db, model) for model in behind]
        head = positions[0].head if head is None else head
        behind = [model for model, each in zip(behind, positions, strict=True) if (each.folded or 0) < head]
        for model in behind:
            await broker.send(internal.wake_subject(model.kinds[0]))
    return [Probe(f"projector:{model.name}", False, "is behind the log") for model in behind]


async def _evidence(db: Connection, limits: Thresholds, time: datetime) -> Evidence:
    window = Window(time, limits.window_seconds)
    stored = await _ROUTING.get(db, CURRENT)
    config = decoder(RoutingSnapshot).decode(stored) if stored else routing.snapshot(None)
    acknowledged = await _READINESS.acknowledged(db)
    refused, first_refusal = await _READINESS.open_refusals(db, window.since, acknowledged)
    lost, first_gap = await _READINESS.gaps.lost(db, window.since, acknowledged)
    grace = timedelta(seconds=limits.outcome_grace_seconds)
    unanswered = await _SHADOW.unanswered(db, window, grace, acknowledged)
    newest = await _SHADOW.rollups.newest_sample(db, window)

    holes = filter(None, (first_refusal, first_gap, unanswered.earliest))
    shifts = [hole.replace(microsecond=0) + timedelta(seconds=window.seconds) for hole in holes]
    spans = window, window.latest(limits.native_grace_seconds)
    shifts += [
        from_epoch_second(first + span.seconds)
        for span in spans
        if (first := await _SHADOW.rollups.earliest_sample(db, span))
    ]

    # A Portal is listed until the moment at which it went silent has left the window.
    listed = timedelta(seconds=limits.portal_silence_seconds + limits.window_seconds)
    acknowledgements = await status.latest_of_each_type(db, ACKNOWLEDGEMENTS)
    return Evidence(
        position=min([(await checkpoints.read(db, model)).folded or 0 for model in _MODELS]),
        mode=config.mode,
        kill_switch=config.kill_switch,
        portals=await _READINESS.portals(db, time - listed),
        samples=await _samples(db, window, limits),
        samples_at_expiry=await _samples(db, window._replace(now=time + MAX_VALIDITY), limits),
        newest=None if newest is None else from_epoch_second(newest),
        holes=Holes(refused, lost, unanswered.overdue),
        next_overdue=unanswered.next_overdue,
        next_window_change=min(shifts, default=None),
        acknowledged_at=acknowledgements[-1].time if acknowledgements else None,
    )


async def _samples(db: Connection, window: Window, limits: Thresholds) -> SampleTotals:
    rows = await _SHADOW.rollups.rows(db, ["sample"], window)
    pending = await _SHADOW.rollups.pending(db, ["sample"], window.latest(limits.native_grace_seconds))
    return SampleTotals(sum_counters(rows), sum_latencies(rows), count_sessions(rows), pending)
