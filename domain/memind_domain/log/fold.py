"""Folds events into stream states. The engine, the projectors and replay all use this fold."""

from collections.abc import Iterable
from typing import Any

from memind_domain import job, person, routing, run, user_erasure
from memind_domain.canary import guard
from memind_domain.canary import streams as canary
from memind_domain.evidence import streams as evidence
from memind_domain.log.stream import Stream, StreamKind, keep_latest
from memind_domain.plan import catalogue
from memind_domain.plan import state as plan
from memind_domain.plan.execution import state as execution
from memind_domain.rollout import state as rollout
from memind_domain.run import result
from memind_domain.scheduling import hold
from memind_domain.webhooks import readiness, registry
from memind_schemas.erasure import Erased
from memind_schemas.stored import RecordedEvent

STREAM_KINDS: tuple[StreamKind[Any, Any], ...] = (
    run.KIND,
    run.ADMISSION_KIND,
    result.KIND,
    job.KIND,
    hold.KIND,
    routing.KIND,
    rollout.KIND,
    guard.KIND,
    canary.VALIDATION_KIND,
    canary.CHECKPOINT_KIND,
    person.KIND,
    plan.KIND,
    catalogue.KIND,
    execution.KIND,
    evidence.PORTAL_KIND,
    evidence.REFUSAL_KIND,
    evidence.HANDOFF_KIND,
    evidence.ACKNOWLEDGEMENT_KIND,
    registry.KIND,
    registry.DESTINATION_KIND,
    readiness.KIND,
    user_erasure.KIND,
    user_erasure.REPLACEMENT_KIND,
)
"""Every kind of stream in the log. Add a new kind here."""

_EVOLVE = {kind.name: kind.evolve for kind in STREAM_KINDS}


def fold(stream: Stream[Any] | None, recorded: RecordedEvent) -> Stream[Any]:
    """Apply one event to its stream. A tombstone replaces the state of a stream of any kind."""
    kind, _, key = recorded.stream.partition("/")
    position, time = recorded.position, recorded.time
    if stream is None:
        state, first_position, created_at = None, position, time
    else:
        state, first_position, created_at = stream.state, stream.first_position, stream.created_at
    evolve = keep_latest if type(recorded.event) is Erased else _EVOLVE[kind]
    state = evolve(state, recorded.event, time)
    return Stream(key, state, recorded.sequence, first_position, position, created_at, time)


def fold_all(events: Iterable[RecordedEvent]) -> dict[str, Stream[Any]]:
    """Fold events of any number of streams, and return the streams by name."""
    streams: dict[str, Stream[Any]] = {}
    for recorded in events:
        streams[recorded.stream] = fold(streams.get(recorded.stream), recorded)
    return streams
