"""The `structured` cell: predicates written as JSON. Evaluating a parsed predicate never fails."""

import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from memind_domain.plan.paths import MISSING
from memind_domain.plan.quoting import choices
from memind_schemas.plan.definitions import Branch, Reference, Select
from memind_schemas.plan.values import Json

STRUCTURED = "structured"


def _kind(value: Json) -> type:
    return float if type(value) is int else type(value)


def _equal(left: Json, right: Json) -> bool:
    return _kind(left) is _kind(right) and not isinstance(left, list | dict) and bool(left == right)


def _ordering(compare: Callable[[Json, Json], bool]) -> Callable[[Json, Json], bool]:
    def ordered(left: Json, right: Json) -> bool:
        return _kind(left) is _kind(right) and _kind(left) in (float, str) and compare(left, right)

    return ordered


def contains(whole: Json, part: Json) -> bool:
    if isinstance(whole, str):
        return isinstance(part, str) and part in whole
    return isinstance(whole, list) and any(_equal(member, part) for member in whole)


_OPERATORS: dict[str, Callable[[Json, Json], bool]] = {
    "eq": _equal,
    "ne": lambda found, value: not _equal(found, value),
    "lt": _ordering(operator.lt),
    "lte": _ordering(operator.le),
    "gt": _ordering(operator.gt),
    "gte": _ordering(operator.ge),
    "in": lambda found, value: contains(value, found),
    "contains": contains,
    "truthy": lambda found, _: found not in (MISSING, None, False, ""),
    "exists": lambda found, _: found is not MISSING,
}
_WITHOUT_VALUE = ("truthy", "exists")
_COMBINATORS: dict[str, Callable[[Iterator[bool]], bool]] = {
    "all": all,
    "any": any,
    "not": lambda answers: not next(answers),
}


class Leaf(NamedTuple):
    subject: Reference
    """It is read from one record, made by merging the node's items. Later items win."""
    op: str
    value: Json


class Compound(NamedTuple):
    combinator: str
    parts: tuple["Predicate", ...]


Predicate = Leaf | Compound


def parse_cases(definition: Branch | Select) -> dict[str | bool, Predicate]:
    """Map each possible answer to its predicate, in order. Raises `ValueError` if one is malformed."""
    predicate = definition.predicate
    if isinstance(definition, Branch):
        return {True: _parse(predicate)}
    if not isinstance(predicate, dict) or predicate.keys() != set(definition.cases):
        raise ValueError(f"give one predicate for each case, and no other: {choices(definition.cases)}")
    return {label: _parse(predicate[label]) for label in definition.cases}


def _parse(predicate: Json) -> Predicate:
    match predicate:
        case {"all": [*parts]} | {"any": [*parts]} if len(predicate) == 1:
            return Compound(next(iter(predicate)), tuple(map(_parse, parts)))
        case {"not": part} if len(predicate) == 1:
            return Compound("not", (_parse(part),))
        case {"path": str(path), "op": str(op), **rest} if rest.keys() <= {"value"}:
            return _parse_leaf(path, op, predicate.get("value", MISSING))
    raise ValueError("write exactly one of {path, op, value}, {all: [...]}, {any: [...]} and {not: ...}")


def _parse_leaf(path: str, op: str, value: Json) -> Leaf:
    if op not in _OPERATORS:
        raise ValueError(f"`op` must be one of {choices(_OPERATORS)}")
    if op in _WITHOUT_VALUE and value is not MISSING:
        raise ValueError(f"`{op}` takes no `value`")
    if op not in _WITHOUT_VALUE and value is MISSING:
        raise ValueError(f"`{op}` takes a `value`")
    if op == "in" and not isinstance(value, list):
        raise ValueError("`in` takes a list as its `value`")
    key, dot, field = path.partition(".")
    node, colon, route = key.partition(":")
    return Leaf(Reference(node, "all", field if dot else None, route if colon else None), op, value)


def subjects(predicate: Predicate) -> Iterator[Reference]:
    if isinstance(predicate, Leaf):
        yield predicate.subject
    else:
        for part in predicate.parts:
            yield from subjects(part)


def holds(predicate: Predicate, read: Callable[[Reference], Json]) -> bool:
    if isinstance(predicate, Leaf):
        return _OPERATORS[predicate.op](read(predicate.subject), predicate.value)
    return _COMBINATORS[predicate.combinator](holds(part, read) for part in predicate.parts)
