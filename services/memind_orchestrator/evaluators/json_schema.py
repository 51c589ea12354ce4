"""Generates JSON Schemas and validates against them. A `$ref` is never fetched from a file or the network."""

from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from memind_schemas.codec import encode
from memind_schemas.plan.values import Json, JsonObject

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_MAX_VIOLATIONS = 10


def schema_of(annotation: Any) -> JsonObject:
    """The JSON Schema of a type, with its properties at the top level and not behind a `$ref`."""
    schema: JsonObject = with_portable_patterns(msgspec.json.schema(annotation))
    if "$ref" not in schema:
        return schema
    name = schema["$ref"].removeprefix("#/$defs/")
    top: JsonObject = schema["$defs"][name]
    return {**top, "$defs": schema["$defs"]} if b'"$ref"' in msgspec.json.encode(top) else top


def with_portable_patterns(schema: Json) -> Json:
    """Write Python's `\\Z` at the end of a pattern as JSON Schema's `$`, which means the same."""
    match schema:
        case {"pattern": str(pattern)} if pattern.endswith(r"\Z"):
            return with_portable_patterns(schema | {"pattern": pattern.removesuffix(r"\Z") + "$"})
        case dict():
            return {key: with_portable_patterns(member) for key, member in schema.items()}
        case list() | tuple():
            return [with_portable_patterns(member) for member in schema]
    return schema


def validator(schema: JsonObject) -> "Validator":
    return _compile(encode(schema))


@lru_cache(maxsize=256)
def _compile(schema: bytes) -> "Validator":
    import jsonschema_rs

    # The library limits regex backtracking. `mask` keeps large values out of error messages.
    return jsonschema_rs.validator_for(msgspec.json.decode(schema), offline=True, mask="the value")


def schema_problem(schema: JsonObject) -> str | None:
    from jsonschema_rs import ReferencingError

    try:
        validator(schema)
    except (ValueError, ReferencingError) as error:
        return str(error).partition("\n")[0]
    return None


def violations(schema: JsonObject, value: Json) -> list[str]:
    errors = islice(validator(schema).iter_errors(value), _MAX_VIOLATIONS)
    return [f"{'.'.join(map(str, ('$', *error.instance_path)))}: {error.message}" for error in errors]
