"""The bounded scalars that requests are made of, and the limits on a whole message."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta

MAX_MESSAGE_BYTES = 512 * 1024
MAX_INSTRUCTION_BYTES = 256 * 1024
MAX_NESTING = 64
MAX_SAFE_INTEGER = 2**53 - 1  # JavaScript rounds anything larger
MAX_POSITION = 2**63 - 1  # of any log: a position is a `bigint`

# Python's `$` also matches before a final newline, and JSON Schema has no `\Z`.
_END = r"$(?!\n)"
_PLAIN_TEXT = rf"^[^\u0000-\u001f\u007f-\u009f]*{_END}"
_LABEL = rf"^[A-Za-z0-9_.:-]*{_END}"
_SHA256 = rf"^[0-9a-f]{{64}}{_END}"

PATTERN_MESSAGES = {
    _PLAIN_TEXT: "must not contain control characters",
    _LABEL: "may contain only letters, digits and _ . : -",
    _SHA256: "must be 64 lower-case hex digits",
}

Id = Annotated[str, Meta(min_length=1, max_length=512, pattern=_PLAIN_TEXT)]
"""An identifier that the caller chose."""

Label = Annotated[str, Meta(min_length=1, max_length=128, pattern=_LABEL)]
"""A name or a code. It has no room for prose or paths, so it may be shown anywhere."""

Count = Annotated[int, Meta(ge=0, le=MAX_SAFE_INTEGER)]

Sha256 = Annotated[str, Meta(pattern=_SHA256)]

WaitMs = Annotated[int, Meta(ge=0, le=60_000)]
"""How long the engine may hold a reply back, in the hope of a better one."""

Timestamp = Annotated[datetime, Meta(tz=True)] | Annotated[int, Meta(ge=10**11, le=253_402_300_799_999)]
"""RFC 3339 with any offset, or epoch milliseconds. The lower bound catches seconds sent by mistake."""
