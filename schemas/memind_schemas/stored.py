"""The log's row, and how an event becomes its bodies and comes back."""

from datetime import datetime
from typing import get_args

from memind_schemas.base import Event, Record
from memind_schemas.codec import decoder
from memind_schemas.jobs import JobEvent
from memind_schemas.runs import RunEvent

EVENT_TYPES: dict[tuple[str, int], type[Event]] = {
    (kind.TYPE, kind.VERSION): kind for kind in get_args(RunEvent | JobEvent)
}


class Recorded(Record):
    """An event with its place in the log."""

    position: int
    stream: str
    sequence: int
    time: datetime
    event: Event


def decode_event(type_name: str, version: int, body: bytes) -> Event:
    try:
        kind = EVENT_TYPES[type_name, version]
    except KeyError:
        raise LookupError(f"the log holds {type_name} v{version}, which needs a newer release") from None
    event: Event = decoder(kind).decode(body)
    return event
