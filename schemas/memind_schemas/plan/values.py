"""The JSON that a plan may hold: what every language, and the log, reads back unchanged."""

import math
import re
from typing import Any, TypeAlias

from memind_schemas.errors import Refusal
from memind_schemas.fields import MAX_NESTING, MAX_SAFE_INTEGER

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def json_problem(value: Json, depth: int = 0) -> str | None:
    """Why `value` cannot be kept, without quoting it. One that contains itself is nested too deep."""
    match value:
        case str():
            return "holds a NUL or half of a surrogate pair" if _UNSTORABLE.search(value) else None
        case dict() | list() | tuple():
            return _flaw_in_members(value, depth + 1)
        case None:
            return None
        case int():
            return "holds an integer beyond 2^53; send it as text" if abs(value) > MAX_SAFE_INTEGER else None
        case float():
            return None if math.isfinite(value) else "holds a number that is not finite"
    return f"holds a {type(value).__name__}, which is not JSON; send it as text"


def _flaw_in_members(members: Json, depth: int) -> str | None:
    if depth > MAX_NESTING:
        return f"is nested more than {MAX_NESTING} deep"
    if isinstance(members, dict):
        try:
            members = ("".join(members), *members.values())
        except TypeError:
            return "holds a key that is not text; quote it"
    for member in members:
        if flaw := json_problem(member, depth):
            return flaw
    return None


def check_json(value: Json, field: str) -> None:
    if flaw := json_problem(value):
        raise Refusal("invalid_request", f"{field}: {flaw}")


def to_storable_text(text: str) -> str:
    """For an error's text, which must be recorded whatever it holds."""
    return _UNSTORABLE.sub("\ufffd", text)
