"""Seals events into the log's rows: two bodies, and a hash that links each row to the last."""

import secrets
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from memind_domain.log import chain
from memind_schemas.codec import encode
from memind_schemas.stored import RecordedEvent, SaltedBody


class EventRow(NamedTuple):
    position: int
    stream: str
    sequence: int
    type: str
    version: int
    actor: str
    body: bytes
    private: bytes | None
    hash: bytes


def to_rows(events: Iterable[RecordedEvent], actor: str, time_ms: int, previous: bytes) -> list[EventRow]:
    rows = []
    for recorded in events:
        event, private = recorded.event, None
        if (secret := getattr(event, "private", UNSET)) is not UNSET:
            event, private = replace(event, private=UNSET), encode(SaltedBody(secrets.token_hex(16), secret))
        body = encode(event)
        place = recorded.position, recorded.stream, recorded.sequence, event.TYPE, event.VERSION
        previous = chain.row_hash(previous, *place, time_ms, actor, chain.digest(body), chain.digest(private))
        rows.append(EventRow(*place, actor, body, private, previous))
    return rows
