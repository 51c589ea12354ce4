"""Quotes text from a plan's author, so that it cannot start a new line or hide characters from a reviewer."""

import json
import re
from collections.abc import Iterable

from memind_schemas.plan.values import Json

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.:-]+")
_BEYOND_ASCII = re.compile(r"[^ -~]")
# Unicode counts these characters as printable, but they are invisible.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_MAX_CHOICES = 20


def quote(value: Json) -> str:
    """JSON on one line, with control characters, bidirectional marks and invisible ones escaped."""
    return _BEYOND_ASCII.sub(_visible, json.dumps(value, ensure_ascii=False, sort_keys=True))


def _visible(found: re.Match[str]) -> str:
    character = found[0]
    if character.isprintable() and not _BLANK.match(character):
        return character
    return json.dumps(character)[1:-1]


def quote_name(text: str) -> str:
    """Return a plain name as it is, and quote any other."""
    return text if _PLAIN_NAME.fullmatch(text) else quote(text)


def choices(names: Iterable[str]) -> str:
    """List the valid alternatives, for an error message."""
    listed = sorted(names)
    more = f" and {len(listed) - _MAX_CHOICES} more" if len(listed) > _MAX_CHOICES else ""
    return (", ".join(map(quote_name, listed[:_MAX_CHOICES])) or "(none)") + more
