"""Quotes text from a plan's author, so that it cannot start a new line or hide characters from a reviewer."""

import json
import re
import unicodedata
from collections.abc import Iterable

from memind_domain.wording import first_few
from memind_schemas.plan.values import Json

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.:-]+")
_BEYOND_ASCII = re.compile(r"[^ -~]")
# Unicode counts these characters as printable, but they are invisible.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_EMOJI = r"\u2190-\u21ff\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff"
_ARABIC = r"\u0620-\u064a\u066e-\u06d3"
_NEVER_JOINS_NEXT = (
    r"\u0621-\u0625\u0627\u0629\u062f-\u0632\u0648"
    r"\u0671-\u0677\u0688-\u0699\u06c0\u06c3-\u06cb\u06cd\u06cf\u06d2\u06d3"
)
# Invisible characters in the places where they change how their neighbours are drawn, and so hide nothing.
_SHAPING = re.compile(
    rf"(?<=[{_ARABIC}])(?<![{_NEVER_JOINS_NEXT}])\u200c(?=[{_ARABIC}])"
    rf"|(?<=[{_EMOJI}])\ufe0f|(?<=[0-9#*])\ufe0f(?=\u20e3)"
    rf"|(?:(?<=[{_EMOJI}])|(?<=[{_EMOJI}]\ufe0f))\u200d(?=[{_EMOJI}])"
)
_VIRAMA_CLASS = 9
"""The combining class of the marks after which Indic scripts use a joiner or a non-joiner."""
_MAX_CHOICES = 20


def quote(value: Json) -> str:
    """JSON on one line, with control characters, bidirectional marks and invisible ones escaped."""
    return _BEYOND_ASCII.sub(_visible, json.dumps(value, ensure_ascii=False, sort_keys=True))


def _visible(found: re.Match[str]) -> str:
    character = found[0]
    if (character.isprintable() and not _BLANK.match(character)) or _is_shaping(found.string, found.start()):
        return character
    return json.dumps(character)[1:-1]


def _is_shaping(text: str, index: int) -> bool:
    if text[index] in "\u200c\u200d" and unicodedata.combining(text[index - 1]) == _VIRAMA_CLASS:
        return True
    return bool(_SHAPING.match(text, index))


def quote_name(text: str) -> str:
    """Return a plain name as it is, and quote any other."""
    return text if _PLAIN_NAME.fullmatch(text) else quote(text)


def choices(names: Iterable[str]) -> str:
    """List the valid alternatives, for an error message."""
    return first_few(sorted(names), _MAX_CHOICES, quote_name) or "(none)"
