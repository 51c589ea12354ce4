"""Finds the references in a node's definition, and replaces them with their values.

A reference is `{"$ref": {...}}`. A text, `{"$text": [...]}`, joins its parts, which may be references.
`legacy` says that release 0.1.0 froze the plan: `$text` is then a literal, and `select` defaults to `first`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from memind_domain.plan.digest import canonical
from memind_domain.plan.paths import MISSING, lookup
from memind_domain.plan.quoting import quote, quote_name
from memind_schemas.plan.definitions import ITEM, OWN_ROUTE, Index, Reference
from memind_schemas.plan.steps import NodeFailure
from memind_schemas.plan.values import Json, JsonObject

Location = tuple[str | int, ...]


def path_of(location: Location) -> str:
    return ".".join(map(str, location))


def is_reference(value: Json) -> bool:
    """Whether a value is a reference. A record with other keys, or with a string as `$ref`, is a literal."""
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("$ref"), dict)


def is_text(value: Json) -> bool:
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("$text"), list)


def is_computed(value: Json) -> bool:
    """Whether a value is known only when the plan runs."""
    return is_reference(value) or is_text(value)


def parse_reference(value: JsonObject, *, legacy: bool) -> Reference:
    reference = msgspec.convert(value["$ref"], Reference)
    return replace(reference, select="first") if legacy and reference.select is None else reference


def references_in(value: Json, location: Location = ()) -> Iterator[tuple[Location, JsonObject]]:
    return _find(is_reference, value, location)


def computed_locations(value: Json) -> set[Location]:
    return {location for location, _ in _find(is_computed, value, ())}


def _find(wanted: Callable[[Json], bool], value: Json, location: Location) -> Iterator[tuple[Location, Json]]:
    if wanted(value):
        yield location, value
    elif isinstance(value, dict | list | tuple):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(member, dict | list):
                yield from _find(wanted, member, (*location, key))


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else canonical(value).decode()


def substitute(value: Json, read: Callable[[Reference], Json], *, legacy: bool) -> Json:
    """Replace each reference with what `read` returns for it, omitting those that are `MISSING`.

    A text with a missing part is missing too. The substituted values are not searched for further references.
    """
    return _replace(value, lambda written: read(parse_reference(written, legacy=legacy)), legacy=legacy)


def _replace(value: Json, read: Callable[[JsonObject], Json], *, legacy: bool) -> Json:
    if is_reference(value):
        return read(value)
    fill = partial(_replace, read=read, legacy=legacy)
    if is_text(value) and not legacy:
        parts = list(map(fill, value["$text"]))
        return MISSING if MISSING in parts else "".join(map(as_text, parts))
    if isinstance(value, dict):
        return {key: member for key, each in value.items() if (member := fill(each)) is not MISSING}
    if isinstance(value, list):
        return [member for each in value if (member := fill(each)) is not MISSING]
    return value


def with_placeholder(value: Json, placeholder: str) -> Json:
    """Replace each reference, well-formed or not, with a placeholder, and join the texts."""
    return _replace(value, lambda _: placeholder, legacy=False)


def select_value(items: Sequence[JsonObject], reference: Reference) -> Json:
    """Apply a reference's `select` and `path` to the items of an output."""
    match reference.select:
        case "all":
            values = [lookup(item, reference.path) for item in items]
            return MISSING if any(value is MISSING for value in values) else values
        case Index(index):
            chosen = items[index : index + 1]
        case None if len(items) > 1:
            raise NodeFailure(
                "several_items",
                f"step {quote_name(reference.node)} gave {len(items)} items, and a reference to it has no "
                '`select`; set that to "all", "first", "last" or {"index": n}',
            )
        case "first" | None:
            chosen = items[:1]
        case "last":
            chosen = items[-1:]
    return lookup(chosen[0], reference.path) if chosen else MISSING


def reference_to_element(source: Reference, path: str | None) -> Reference:
    """A reference to `path` within an element of the list that `source` reads. Freeze checks it for `$item`."""
    if path is None:
        return source
    segments = (source.path, None if source.select == "all" else "0", path)
    return replace(source, path=".".join(filter(None, segments)))


def describe_reference(reference: Reference) -> str:
    """Say in words where a reference's value will come from."""
    field = "" if reference.path is None else f"{quote_name(reference.path)} of "
    if reference.node == ITEM:
        return f"{field}the list's element"
    match reference.select:
        case Index(index):
            items = f"item {index}"
        case "all":
            items = "every item"
        case end:
            items = f"the {end or 'only'} item"
    return f"{field}{items} of step {quote_name(reference.node)}{describe_route(reference)}"


def describe_route(reference: Reference) -> str:
    return "" if reference.branch_id in (None, OWN_ROUTE) else f" on route {quote(reference.branch_id)}"
