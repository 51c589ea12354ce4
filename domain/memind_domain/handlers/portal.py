"""Handlers for the evidence that Portal reports, and for acknowledging it."""

from typing import get_args

from msgspec.structs import replace

from memind_domain.evidence import streams as evidence
from memind_domain.evidence import wiring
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
    PortalEventRecorded,
    PortalEventRefused,
    Receipt,
    WiringReported,
)

_RefusalStream = StreamName[PortalEventRefused, PortalEventRefused]


class RefusePortalEvent(Request):
    """Internal command: record that a Portal event could not be decoded. A redelivery has the same `key`."""

    key: str
    event_id: str | None
    problem: Problem


def refusal_key(event_id: str) -> str:
    return f"event/{event_id}"


def record(event: PortalEvent, uow: UnitOfWork) -> Receipt | Failure:
    """Record a Portal event once. The same id with other content is recorded as a refusal."""
    name, recorded = evidence.stream_of(event.event_id), evidence.record(event, uow.now)
    first = uow.find(name)
    if first is None:
        return _record_first(recorded, uow)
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


def _record_first(report: PortalEventRecorded, uow: UnitOfWork) -> Receipt:
    event = report.event
    if key := wiring.key_of(event):
        process = uow.engine.portals.get(key) or wiring.PortalProcess(key)
        # Only a recorded event can repair a refusal.
        if not wiring.must_record(process, report) and uow.find(_invalid_stream(event)) is None:
            uow.portal_process = wiring.after_omitting(process, report)
            return Receipt(event.event_id, False, uow.position)
        if process.omitted:
            report = replace(report, omitted=process.omitted)
        uow.portal_process = wiring.after_recording(process, report)
    return Receipt(event.event_id, True, uow.record(evidence.stream_of(event.event_id), report).position)


def _record_refusal(
    name: _RefusalStream, refused: PortalEventRefused, problem: Problem, uow: UnitOfWork
) -> Failure:
    if uow.find(name) is None:
        uow.record(name, refused)
    return Failure(problem)


def _invalid_stream(event: PortalEvent) -> _RefusalStream:
    return evidence.refusal_stream(refusal_key(event.event_id))


def _conflict_stream(event: PortalEvent) -> _RefusalStream:
    return evidence.refusal_stream(f"conflict/{event.event_id}")


def _streams_of(event: PortalEvent) -> list[str]:
    names: list[str] = [evidence.stream_of(event.event_id), _conflict_stream(event)]
    return [*names, _invalid_stream(event)] if isinstance(event, WiringReported) else names


_RECORD = Handler(record, _streams_of)

HANDLERS: Handlers = {
    **dict.fromkeys(get_args(PortalEvent), _RECORD),
    RefusePortalEvent: Handler(refuse, lambda request: [evidence.refusal_stream(request.key)]),
    AcknowledgeEvidence: Handler(acknowledge, lambda request: [evidence.ACKNOWLEDGEMENTS]),
}
