"""The validated scalar types that requests use, and the limits on a whole message."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta

MAX_MESSAGE_BYTES = 512 * 1024
MAX_INSTRUCTION_BYTES = 256 * 1024
MAX_NESTING = 64
MAX_SAFE_INTEGER = 2**53 - 1  # JavaScript rounds anything larger
MAX_POSITION = 2**63 - 1  # a log position is a PostgreSQL `bigint`

# Python's `$` also matches before a final newline, so patterns end in `\Z`. It is published as `$`.
_END = r"\Z"
_PLAIN_TEXT = rf"^[^\x00-\x1f\x7f-\x9f]*{_END}"
_LABEL = rf"^[A-Za-z0-9_.:-]*{_END}"
_WORKSPACE_PATTERN = rf"^[A-Za-z0-9_.:-]*(\*[A-Za-z0-9_.:-]*)?{_END}"
_SHA256 = rf"^[0-9a-f]{{64}}{_END}"
_UUID = rf"^[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}{_END}"

PATTERN_MESSAGES = {
    _PLAIN_TEXT: "must not contain control characters",
    _LABEL: "may contain only letters, digits and _ . : -",
    _WORKSPACE_PATTERN: "may contain only letters, digits, _ . : - and one *",
    _SHA256: "must be 64 lower-case hex digits",
    _UUID: "must be a UUID in lower case",
}

Id = Annotated[str, Meta(min_length=1, max_length=512, pattern=_PLAIN_TEXT)]
"""An identifier that the caller chose."""

Reason = Annotated[str, Meta(min_length=1, max_length=500, pattern=_PLAIN_TEXT)]
"""Why an operator made a change. Whoever may read the history sees it."""

Label = Annotated[str, Meta(min_length=1, max_length=128, pattern=_LABEL)]
"""A name or a code. It cannot hold sentences or paths, so it is safe to show anywhere."""

WorkspacePattern = Annotated[str, Meta(min_length=1, max_length=128, pattern=_WORKSPACE_PATTERN)]
"""A workspace alias, or a pattern in which one `*` stands for one or more characters."""

Count = Annotated[int, Meta(ge=0, le=MAX_SAFE_INTEGER)]

SESSION_BUCKETS = 1024

SessionBucket = Annotated[int, Meta(ge=0, lt=SESSION_BUCKETS)]
"""A keyed hash of a session id. Distinct buckets are a lower bound on distinct sessions."""

Sha256 = Annotated[str, Meta(pattern=_SHA256)]

Uuid = Annotated[str, Meta(pattern=_UUID)]

WaitMs = Annotated[int, Meta(ge=0, le=60_000)]
"""The longest that the engine may wait before it answers a long poll."""

Timestamp = Annotated[datetime, Meta(tz=True)] | Annotated[int, Meta(ge=10**11, le=253_402_300_799_999)]
"""RFC 3339 with any offset, or epoch milliseconds. The lower bound catches seconds sent by mistake."""
