"""The bounded scalars that requests are made of, and the limits on a whole message."""

from typing import Annotated

from msgspec import Meta

MAX_MESSAGE_BYTES = 512 * 1024
MAX_INSTRUCTION_BYTES = 256 * 1024
MAX_NESTING = 64
MAX_SAFE_INTEGER = 2**53 - 1  # JavaScript rounds anything larger

# Python's `$` also matches before a final newline, and JSON Schema has no `\Z`.
_END = r"$(?!\n)"
_PLAIN_TEXT = rf"^[^\u0000-\u001f\u007f-\u009f]*{_END}"
_LABEL = rf"^[A-Za-z0-9_.:-]*{_END}"

PATTERNS_IN_WORDS = {
    _PLAIN_TEXT: "must not contain control characters",
    _LABEL: "may contain only letters, digits and _ . : -",
}

Id = Annotated[str, Meta(min_length=1, max_length=512, pattern=_PLAIN_TEXT)]
"""An identifier that the caller chose."""

Label = Annotated[str, Meta(min_length=1, max_length=128, pattern=_LABEL)]
"""A name or a code. It has no room for prose or paths, so it may be shown anywhere."""

Count = Annotated[int, Meta(ge=0, le=MAX_SAFE_INTEGER)]
