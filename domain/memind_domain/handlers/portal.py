"""Handlers for the evidence that Portal reports, and for acknowledging it."""

from typing import get_args

from memind_domain.evidence import streams as evidence
from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.log.stream import StreamName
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

_RefusalStream = StreamName[PortalEventRefused, PortalEventRefused]


class RefusePortalEvent(Request):
    """Internal command: record that a Portal event could not be decoded. A redelivery has the same `key`."""

    key: str
    event_id: str | None
    problem: Problem


def record(event: PortalEvent, uow: UnitOfWork) -> Receipt | Failure:
    """Record a Portal event once. The same id with other content is recorded as a refusal."""
    name, recorded = evidence.stream_of(event.event_id), evidence.record(event, uow.now)
    first = uow.find(name)
    if first is None:
        return Receipt(event.event_id, True, uow.record(name, recorded).position)
    if isinstance(first.state, Erased) or first.state.event == recorded.event:
        return Receipt(event.event_id, False, first.position)
    problem = Problem("idempotency_conflict", "eventId: this id was recorded with other content")
    return _record_refusal(
        _conflict_stream(event), PortalEventRefused(problem.message, event.event_id, True), problem, uow
    )


def refuse(request: RefusePortalEvent, uow: UnitOfWork) -> Failure:
    refused = PortalEventRefused(request.problem.message, request.event_id)
    return _record_refusal(evidence.refusal_stream(request.key), refused, request.problem, uow)


def acknowledge(request: AcknowledgeEvidence, uow: UnitOfWork) -> Acknowledgement:
    if request.through > uow.position:
        raise Refusal("invalid_request", f"through: the log ends at position {uow.position}")
    stream = uow.find_permanent(evidence.ACKNOWLEDGEMENTS)
    if stream is None or stream.state.through < request.through:
        stream = uow.record(evidence.ACKNOWLEDGEMENTS, EvidenceAcknowledged(request.through))
    return Acknowledgement(stream.state.through, stream.position)


def _record_refusal(
    name: _RefusalStream, refused: PortalEventRefused, problem: Problem, uow: UnitOfWork
) -> Failure:
    if uow.find(name) is None:
        uow.record(name, refused)
    return Failure(problem)


def _conflict_stream(event: PortalEvent) -> _RefusalStream:
    return evidence.refusal_stream(f"conflict/{event.event_id}")


_RECORD = Handler(record, lambda event: (evidence.stream_of(event.event_id), _conflict_stream(event)))

HANDLERS: Handlers = {
    **dict.fromkeys(get_args(PortalEvent), _RECORD),
    RefusePortalEvent: Handler(refuse, lambda request: [evidence.refusal_stream(request.key)]),
    AcknowledgeEvidence: Handler(acknowledge, lambda request: [evidence.ACKNOWLEDGEMENTS]),
}
