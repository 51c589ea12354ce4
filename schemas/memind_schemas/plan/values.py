"""The JSON values that a plan may hold: those that every language, and the log, reads back unchanged."""

import math
import re
from typing import Any, TypeAlias

from memind_schemas.errors import Refusal
from memind_schemas.fields import MAX_NESTING, MAX_SAFE_INTEGER

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def json_problem(value: Json, depth: int = 0) -> str | None:
    """Say why `value` cannot be stored, without quoting it, or return None. A cyclic value is too deep."""
    match value:
        case str():
            return "holds a NUL or half of a surrogate pair" if _UNSTORABLE.search(value) else None
        case dict() | list() | tuple():
            return _problem_in_members(value, depth + 1)
        case None:
            return None
        case int():
            return "holds an integer beyond 2^53; send it as text" if abs(value) > MAX_SAFE_INTEGER else None
        case float():
            return None if math.isfinite(value) else "holds a number that is not finite"
    return f"holds a {type(value).__name__}, which is not JSON; send it as text"


def _problem_in_members(members: Json, depth: int) -> str | None:
    if depth > MAX_NESTING:
        return f"is nested more than {MAX_NESTING} deep"
    if isinstance(members, dict):
        try:
            members = ("".join(members), *members.values())
        except TypeError:
            return "holds a key that is not text; quote it"
    for member in members:
        if problem := json_problem(member, depth):
            return problem
    return None


def check_json(value: Json, field: str) -> None:
    if problem := json_problem(value):
        raise Refusal("invalid_request", f"{field}: {problem}")


def to_storable_text(text: str) -> str:
    """Replace the characters that cannot be stored. For error messages, which must always be recorded."""
    return _UNSTORABLE.sub("\ufffd", text)
