"""The streams that hold evidence: one for each Portal event, each refused event and each handoff's outcome."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from memind_domain.log import chain
from memind_schemas.portal import PortalEvent, PortalEventRecorded

ACKNOWLEDGEMENTS = "acknowledgement/current"

_LATEST_MS = 253_402_300_799_999  # the end of the year 9999


def stream_of(event_id: str) -> str:
    return f"portal/{event_id}"


def refusal_stream(key: str) -> str:
    return f"refusal/{key}"


def handoff_stream(run_id: str) -> str:
    return f"handoff/{run_id}"


def record(event: PortalEvent, now: datetime) -> PortalEventRecorded:
    """Normalise the timestamp, so that a resent event is equal whichever time format it uses."""
    ms = event.timestamp if isinstance(event.timestamp, int) else chain.epoch_ms(event.timestamp)
    timestamp = chain.EPOCH + timedelta(milliseconds=min(max(ms, 0), _LATEST_MS))
    return PortalEventRecorded(min(timestamp, now), replace(event, timestamp=timestamp))
