"""Plain JSON Schema: a file for each versioned contract, and one with every message."""

import re
from collections import defaultdict

from msgspec import inspect

from memind_schemas.commands import COMMANDS
from memind_schemas.errors import Failure
from memind_schemas.feeds import FEEDS, Update
from memind_schemas.reads import READS
from memind_schemas.stored import EVENT_TYPES
from ops.specs.definitions import EXPORT_LINE, Definitions, Json

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_VERSIONED = re.compile(r"[a-z-]+-v\d+")


def contracts(definitions: Definitions) -> dict[str, Json]:
    """The schema of each versioned contract, keyed by the name in its `version` field."""
    shapes = defaultdict(list)
    for struct in definitions.structs:
        for field in struct.fields:
            if field.name == "version" and isinstance(field.type, inspect.LiteralType):
                for name in filter(_VERSIONED.fullmatch, map(str, field.type.values)):
                    shapes[name].append(definitions.of(struct.cls))
    schemas = {
        name: {"type": "object", "properties": {"version": {"const": name}}, "anyOf": references}
        for name, references in sorted(shapes.items())
    }
    schemas["memind-audit-export-v1"] = {
        "description": "One line of an export.",
        "anyOf": [definitions.of(kind) for kind in EXPORT_LINE.__args__],
    }
    return {
        name: {**_DIALECT, "title": name, **schema, "$defs": definitions.used_by(schema)}
        for name, schema in schemas.items()
    }


def messages(definitions: Definitions) -> Json:
    kinds = {"failure": Failure}
    for command in COMMANDS.values():
        kinds[f"command.{command.name}.request"] = command.request
        kinds[f"command.{command.name}.reply"] = command.reply
    for read in READS:
        kinds[f"read.{read.query.__name__}.query"] = read.query
        kinds[f"read.{read.query.__name__}.reply"] = read.reply
    kinds |= {f"stream.{feed.name}": Update[feed.state] for feed in FEEDS}
    kinds |= {f"event.{name}.v{version}": kind for (name, version), kind in EVENT_TYPES.items()}
    named = {name: definitions.of(kind) for name, kind in kinds.items()}
    return {
        **_DIALECT,
        "title": "Memind Orchestrator's messages",
        "description": (
            "Refer to one by name, as in messages.json#/$defs/command.run.start.request. "
            "An `event` is the body of a row of the log, whose `private` field is stored apart."
        ),
        "$defs": named | definitions.used_by(named),
    }
