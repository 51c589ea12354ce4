"""The streams that hold evidence: one for each Portal event, each refused event and each handoff's outcome."""

from datetime import datetime

from msgspec import UNSET
from msgspec.structs import replace

from memind_domain.log import chain
from memind_domain.log.stream import StreamKind, keep_latest
from memind_schemas.portal import (
    EvidenceAcknowledged,
    HandoffConcluded,
    NativeRunFinished,
    PortalEvent,
    PortalEventRecorded,
    PortalEventRefused,
)

_LATEST_MS = 253_402_300_799_999  # the end of the year 9999


PORTAL_KIND = StreamKind[PortalEventRecorded, PortalEventRecorded]("portal", keep_latest)
REFUSAL_KIND = StreamKind[PortalEventRefused, PortalEventRefused]("refusal", keep_latest)
HANDOFF_KIND = StreamKind[HandoffConcluded, HandoffConcluded]("handoff", keep_latest)
ACKNOWLEDGEMENT_KIND = StreamKind[EvidenceAcknowledged, EvidenceAcknowledged]("acknowledgement", keep_latest)

stream_of = PORTAL_KIND.stream_of
refusal_stream = REFUSAL_KIND.stream_of
handoff_stream = HANDOFF_KIND.stream_of
ACKNOWLEDGEMENTS = ACKNOWLEDGEMENT_KIND.stream_of("current")


def record(event: PortalEvent, now: datetime) -> PortalEventRecorded:
    """Normalise the timestamp, so that a resent event is equal whichever time format it uses."""
    ms = event.timestamp if isinstance(event.timestamp, int) else chain.epoch_ms(event.timestamp)
    timestamp = chain.from_epoch_ms(min(max(ms, 0), _LATEST_MS))
    for_verdict = isinstance(event, NativeRunFinished) or UNSET
    return PortalEventRecorded(
        min(timestamp, now), replace(event, timestamp=timestamp), for_verdict=for_verdict
    )
