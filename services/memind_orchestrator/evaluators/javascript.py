"""JavaScript's type conversions and operators, which jexl expressions follow."""

import math
import operator
import re
from collections.abc import Callable

import rfc8785

from memind_domain.plan.paths import MISSING
from memind_schemas.plan.values import Json

UNDEFINED = MISSING
_DECIMAL = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|Infinity)", re.ASCII)


def is_number(value: Json) -> bool:
    return type(value) in (int, float)


def truthy(value: Json) -> bool:
    return value not in (UNDEFINED, None, False, "") and not (is_number(value) and math.isnan(value))


def to_string(value: Json) -> str:
    match value:
        case str():
            return value
        case list():
            return ",".join("" if member in (None, UNDEFINED) else to_string(member) for member in value)
        case dict():
            return "[object Object]"
        case float() if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    # RFC 8785 spells null, booleans and numbers as JavaScript does.
    return (
        "undefined"
        if value is UNDEFINED
        else rfc8785.dumps(float(value) if is_number(value) else value).decode()
    )


def _primitive(value: Json) -> Json:
    return to_string(value) if isinstance(value, list | dict) else value


def _number(value: Json) -> float:
    value = _primitive(value)
    if isinstance(value, str):
        text = value.strip() or "0"
        return float(text) if _DECIMAL.fullmatch(text) else math.nan
    return math.nan if value is UNDEFINED else float(value or 0)


def _strictly_equal(left: Json, right: Json) -> bool:
    if isinstance(left, list | dict):
        return left is right
    return (type(left) is type(right) or (is_number(left) and is_number(right))) and bool(left == right)


def _loosely_equal(left: Json, right: Json) -> bool:
    if left in (None, UNDEFINED) or right in (None, UNDEFINED):
        return left in (None, UNDEFINED) and right in (None, UNDEFINED)
    if isinstance(left, list | dict) and isinstance(right, list | dict):
        return left is right
    return _comparison(operator.eq)(left, right)


def _comparison(compare: Callable[[Json, Json], bool]) -> Callable[[Json, Json], bool]:
    def compared(left: Json, right: Json) -> bool:
        left, right = _primitive(left), _primitive(right)
        if isinstance(left, str) and isinstance(right, str):
            return compare(left.encode("utf-16be"), right.encode("utf-16be"))
        return compare(_number(left), _number(right))

    return compared


def _arithmetic(calculate: Callable[[float, float], float]) -> Callable[[Json, Json], float]:
    def calculated(left: Json, right: Json) -> float:
        try:
            return calculate(_number(left), _number(right))
        except ValueError:
            return math.nan
        except OverflowError:
            return math.inf

    return calculated


def _add(left: Json, right: Json) -> Json:
    if any(isinstance(_primitive(value), str) for value in (left, right)):
        return to_string(left) + to_string(right)
    return _number(left) + _number(right)


def _divide(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _floor_divide(left: float, right: float) -> float:
    quotient = _divide(left, right)
    return float(math.floor(quotient)) if math.isfinite(quotient) else quotient


def _is_in(part: Json, whole: Json) -> bool:
    if isinstance(whole, str):
        return to_string(part) in whole
    return isinstance(whole, list) and any(_strictly_equal(member, part) for member in whole)


def member(subject: Json, key: Json) -> Json:
    name = to_string(key)
    if isinstance(subject, dict):
        return subject.get(name, UNDEFINED)
    if isinstance(subject, list | str):
        if name == "length":
            return len(subject) if isinstance(subject, list) else len(subject.encode("utf-16be")) // 2
        if name.isascii() and name.isdigit() and int(name) < len(subject):
            return subject[int(name)]
    return UNDEFINED


OPERATORS: dict[str, Callable[[Json, Json], Json]] = {
    "+": _add,
    "-": _arithmetic(operator.sub),
    "*": _arithmetic(operator.mul),
    "/": _arithmetic(_divide),
    "//": _arithmetic(_floor_divide),
    "%": _arithmetic(math.fmod),
    "^": _arithmetic(math.pow),
    "==": _loosely_equal,
    "!=": lambda left, right: not _loosely_equal(left, right),
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    ">": _comparison(operator.gt),
    ">=": _comparison(operator.ge),
    "in": _is_in,
}
