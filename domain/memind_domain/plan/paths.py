"""Dotted paths into JSON."""

from enum import Enum
from typing import Final

from memind_schemas.plan.values import Json


class _Absent(Enum):
    MISSING = "missing"


MISSING: Final = _Absent.MISSING
"""No value at all, which is not the same as null."""

# These keys read as missing, to prevent prototype pollution in tools and subscribers written in JavaScript.
_NEVER_PRESENT = frozenset({"", "__proto__", "prototype", "constructor"})


def _index(container: Json, segment: str) -> int | None:
    is_number = segment.isascii() and segment.isdigit() and len(segment) < 10
    if isinstance(container, list) and is_number and int(segment) < len(container):
        return int(segment)
    return None


def lookup(value: Json, path: str | None) -> Json:
    if path is None:
        return value
    for segment in path.split("."):
        if isinstance(value, dict) and segment in value and segment not in _NEVER_PRESENT:
            value = value[segment]
        elif (index := _index(value, segment)) is not None:
            value = value[index]
        else:
            return MISSING
    return value


def assign(container: Json, path: str, value: Json) -> Json:
    """Return a copy of `container` with `value` at `path`, creating any missing parents."""
    segment, more, rest = path.partition(".")
    if (index := _index(container, segment)) is not None:
        member = assign(container[index], rest, value) if more else value
        return [*container[:index], member, *container[index + 1 :]]
    record = container if isinstance(container, dict) else {}
    return {**record, segment: assign(record.get(segment), rest, value) if more else value}


def within(path: str, parent: str) -> bool:
    return path == parent or path.startswith(parent + ".")
