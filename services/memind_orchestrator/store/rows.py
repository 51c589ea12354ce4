"""Encodes events as rows of the log: a public body, a private body, and a hash chained to the previous row."""

import secrets
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from memind_domain.log import chain
from memind_schemas.codec import encode
from memind_schemas.stored import RecordedEvent, SaltedBody


class EventRow(NamedTuple):
    """A row to append. Its fields are in the order of the SQL type `new_event`."""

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
    """Encode one command's events. `previous` is the hash of the row before the first of them."""
    rows = []
    for recorded in events:
        event, private = recorded.event, None
        if (secret := getattr(event, "private", UNSET)) is not UNSET:
            event, private = replace(event, private=UNSET), encode(SaltedBody(secrets.token_hex(16), secret))
        body = encode(event)
        columns = recorded.position, recorded.stream, recorded.sequence, event.TYPE, event.VERSION
        previous = chain.row_hash(
            previous, *columns, time_ms, actor, chain.digest(body), chain.digest(private)
        )
        rows.append(EventRow(*columns, actor, body, private, previous))
    return rows
