"""Deciding what Portal reports."""

from typing import get_args

from memind_domain import evidence
from memind_domain.deciders.decider import Decider, Deciders
from memind_domain.turn import Turn
from memind_schemas.base import Request
from memind_schemas.erasure import Erased
from memind_schemas.errors import Failure, Problem, Refusal
from memind_schemas.portal import (
    AcknowledgeEvidence,
    Acknowledgement,
    EvidenceAcknowledged,
    PortalEvent,
    PortalEventRefused,
    Receipt,
)


class RefusePortalEvent(Request):
    """Stands in for an event that could not be decoded. `key` tells a redelivery from another one."""

    key: str
    event_id: str | None
    problem: Problem


def record(event: PortalEvent, turn: Turn) -> Receipt | Failure:
    name, recorded = evidence.stream_of(event.event_id), evidence.record(event, turn.now)
    first = turn.find(name)
    if first is None:
        return Receipt(event.event_id, True, turn.record(name, recorded).position)
    if isinstance(first.state, Erased) or first.state.event == recorded.event:
        return Receipt(event.event_id, False, first.position)
    problem = Problem("idempotency_conflict", "eventId: this id was recorded with other content")
    return _note(
        _conflict_stream(event), PortalEventRefused(problem.message, event.event_id, True), problem, turn
    )


def refuse(request: RefusePortalEvent, turn: Turn) -> Failure:
    refused = PortalEventRefused(request.problem.message, request.event_id)
    return _note(evidence.refusal_stream(request.key), refused, request.problem, turn)


def acknowledge(request: AcknowledgeEvidence, turn: Turn) -> Acknowledgement:
    if request.through > turn.position:
        raise Refusal("invalid_request", f"through: the log ends at position {turn.position}")
    stream = turn.find(evidence.ACKNOWLEDGEMENTS)
    if stream is None or stream.state.through < request.through:
        stream = turn.record(evidence.ACKNOWLEDGEMENTS, EvidenceAcknowledged(request.through))
    return Acknowledgement(stream.state.through, stream.position)


def _note(name: str, refused: PortalEventRefused, problem: Problem, turn: Turn) -> Failure:
    if turn.find(name) is None:
        turn.record(name, refused)
    return Failure(problem)


def _conflict_stream(event: PortalEvent) -> str:
    return evidence.refusal_stream(f"conflict/{event.event_id}")


_RECORD = Decider(record, lambda event: (evidence.stream_of(event.event_id), _conflict_stream(event)))

DECIDERS: Deciders = {
    **dict.fromkeys(get_args(PortalEvent), _RECORD),
    RefusePortalEvent: Decider(refuse, lambda request: [evidence.refusal_stream(request.key)]),
    AcknowledgeEvidence: Decider(acknowledge, lambda request: [evidence.ACKNOWLEDGEMENTS]),
}
