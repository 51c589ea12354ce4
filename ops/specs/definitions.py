"""The JSON Schema of every type on the wire or in the log, under names that all the documents share."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import inspect

from memind_orchestrator.evaluators.json_schema import with_portable_patterns
from memind_schemas import audit, feeds
from memind_schemas.commands import COMMANDS
from memind_schemas.errors import Failure
from memind_schemas.event_feed import FollowEvents
from memind_schemas.health import Health
from memind_schemas.output import FollowOutput, OutputBatch, OutputEvent
from memind_schemas.reads import READS
from memind_schemas.sse import StreamQuery
from memind_schemas.stored import EVENT_TYPES
from memind_schemas.users import ExportUser, UserExportLine
from ops.specs import docstrings

Json = dict[str, Any]

EXPORT_LINE = audit.ExportHeader | audit.ExportEntry | audit.ExportTrailer

_ROOTS = [
    *(kind for row in COMMANDS.values() for kind in (row.request, row.reply)),
    *(kind for row in READS for kind in (row.query, row.reply)),
    *(feeds.Update[feed.state] for feed in feeds.FEEDS),
    *EVENT_TYPES.values(),
    *EXPORT_LINE.__args__,
    Failure,
    StreamQuery,
    FollowEvents,
    FollowOutput,
    OutputBatch,
    OutputEvent,
    Health,
    ExportUser,
    UserExportLine,
]
_REFERENCE = re.compile(r'"#/\$defs/([^"]+)"')


class Definitions:
    """The named JSON Schema definitions of all message types, with their fields' docstrings as descriptions."""

    def __init__(self) -> None:
        self.structs = list(_structs(inspect.multi_type_info(_ROOTS), set()))
        kinds = [*_ROOTS, *(struct.cls for struct in self.structs)]
        # Where two types have one name, msgspec gives each its whole module path.
        text = json.dumps(with_portable_patterns(msgspec.json.schema_components(kinds))).replace(
            "memind_schemas.", ""
        )
        schemas, self._by_name = json.loads(text, object_hook=_with_open_objects)
        self._of = dict(zip(kinds, schemas, strict=True))
        for struct in self.structs:
            self._describe_fields(struct)

    def of(self, kind: Any) -> Json:
        """A reference to the type's definition or, for a union, to that of each member."""
        return self._of[kind]

    def expanded(self, kind: Any) -> Json:
        schema = self.of(kind)
        return self._by_name[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def used_by(self, document: Json, replacements: Json | None = None) -> Json:
        """The definitions that `document` refers to, directly or indirectly."""
        found, waiting, by_name = {}, [document], self._by_name | (replacements or {})
        while waiting:
            for name in set(_REFERENCE.findall(json.dumps(waiting.pop()))) - found.keys():
                found[name] = by_name[name]
                waiting.append(found[name])
        return dict(sorted(found.items()))

    def as_components(self, document: Json, replacements: Json | None = None) -> Json:
        """Add the definitions that `document` uses under `components`, as OpenAPI and AsyncAPI expect."""
        schemas = self.used_by(document, replacements)
        whole = document | {"components": document["components"] | {"schemas": schemas}}
        return json.loads(_REFERENCE.sub(r'"#/components/schemas/\1"', json.dumps(whole)))

    def _describe_fields(self, struct: inspect.StructType) -> None:
        properties = self.expanded(struct.cls).get("properties", {})
        texts = docstrings.of_fields(getattr(struct.cls, "__origin__", struct.cls))
        for field in struct.fields:
            if field.name in texts and field.encode_name in properties:
                properties[field.encode_name]["description"] = texts[field.name]


def _with_open_objects(schema: Json) -> Json:
    """Say that a free-form object may have any property. Type generators otherwise take it to have none."""
    is_free_form = (
        schema.get("type") == "object" and not {"properties", "additionalProperties"} & schema.keys()
    )
    return schema | {"additionalProperties": True} if is_free_form else schema


def _structs(node: object, seen: set[type]) -> Iterator[inspect.StructType]:
    if isinstance(node, inspect.StructType):
        if node.cls in seen:
            return
        seen.add(node.cls)
        yield node
    if isinstance(node, inspect.Type | inspect.Field):
        node = msgspec.structs.astuple(node)
    if isinstance(node, tuple):
        for inner in node:
            yield from _structs(inner, seen)
