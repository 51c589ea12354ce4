"""Finds the `{"$ref": ...}` references in a node's definition, and replaces them with their values."""

from collections.abc import Callable, Iterator, Sequence

import msgspec

from memind_domain.plan.paths import MISSING, lookup
from memind_domain.plan.quoting import quote, quote_name
from memind_schemas.plan.definitions import Index, Reference
from memind_schemas.plan.values import Json, JsonObject

Location = tuple[str | int, ...]


def is_reference(value: Json) -> bool:
    """Whether a value is a reference. A record with other keys, or with a string as `$ref`, is a literal."""
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("$ref"), dict)


def parse_reference(value: JsonObject) -> Reference:
    return msgspec.convert(value["$ref"], Reference)


def references_in(value: Json, location: Location = ()) -> Iterator[tuple[Location, JsonObject]]:
    if is_reference(value):
        yield location, value
    elif isinstance(value, dict | list | tuple):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(member, dict | list):
                yield from references_in(member, (*location, key))


def substitute(value: Json, read: Callable[[Reference], Json]) -> Json:
    """Replace each reference with what `read` returns for it, omitting those that are `MISSING`.

    The substituted values are not searched for further references.
    """
    if is_reference(value):
        return read(parse_reference(value))
    if isinstance(value, dict):
        members = ((key, substitute(member, read)) for key, member in value.items())
        return {key: member for key, member in members if member is not MISSING}
    if isinstance(value, list):
        return [member for each in value if (member := substitute(each, read)) is not MISSING]
    return value


def select_value(items: Sequence[JsonObject], reference: Reference) -> Json:
    """Apply a reference's `select` and `path` to the items of an output."""
    match reference.select:
        case "all":
            values = [lookup(item, reference.path) for item in items]
            return MISSING if any(value is MISSING for value in values) else values
        case Index(index):
            chosen = items[index : index + 1]
        case "first":
            chosen = items[:1]
        case "last":
            chosen = items[-1:]
    return lookup(chosen[0], reference.path) if chosen else MISSING


def describe_reference(reference: Reference) -> str:
    """Say in words where a reference's value will come from."""
    match reference.select:
        case Index(index):
            items = f"item {index}"
        case "all":
            items = "every item"
        case end:
            items = f"the {end} item"
    field = "" if reference.path is None else f"{quote_name(reference.path)} of "
    return f"{field}{items} of step {quote_name(reference.node)}{describe_route(reference)}"


def describe_route(reference: Reference) -> str:
    return "" if reference.branch_id is None else f" on route {quote(reference.branch_id)}"
