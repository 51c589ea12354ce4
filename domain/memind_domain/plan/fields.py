"""Checks a record against the fields that were declared for it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from memind_domain.plan.paths import MISSING, lookup
from memind_domain.plan.quoting import choices, quote_name
from memind_schemas.plan.definitions import Field, FieldType
from memind_schemas.plan.values import Json, JsonObject

_MAX_VIOLATIONS = 20
_MAX_PATH_LENGTH = 512
_PYTHON_TYPES: dict[FieldType, tuple[type, ...]] = {
    "string": (str,),
    "number": (int, float),
    "boolean": (bool,),
}


def violations(record: JsonObject, fields: Iterable[Field]) -> Iterator[str]:
    for field in fields:
        if problem := _violation(lookup(record, field.path), field):
            yield f"{quote_name(field.path)} {problem}"


def _violation(value: Json, field: Field) -> str | None:
    if value is MISSING:
        return "is missing"
    if field.type == "enum":
        return None if value in field.values else f"must be one of {choices(field.values)}"
    if field.type != "json" and type(value) not in _PYTHON_TYPES[field.type]:
        return f"must be a {field.type}"
    if field.max_bytes is not None and len(value.encode()) > field.max_bytes:
        return f"must be at most {field.max_bytes} bytes"
    return None


def strict_violations(record: JsonObject, fields: Sequence[Field]) -> list[str]:
    """The first few violations, counting undeclared fields too. For a run's input and a template's args."""
    declared = {field.path for field in fields}
    parents = {path[:dot] for path in declared for dot, character in enumerate(path) if character == "."}

    def undeclared(members: JsonObject, prefix: str) -> Iterator[str]:
        for key, value in members.items():
            path = prefix + key
            if "." in key or not (path in declared or path in parents):
                yield f"{quote_name(path[:_MAX_PATH_LENGTH])} is not declared"
            elif path not in declared and isinstance(value, dict):
                yield from undeclared(value, path + ".")

    return list(islice(chain(violations(record, fields), undeclared(record, "")), _MAX_VIOLATIONS))
