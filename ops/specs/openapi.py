"""OpenAPI 3.1 for the api."""

import re
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import version
from typing import get_args

from memind_schemas.commands import COMMANDS, Command
from memind_schemas.errors import HTTP_STATUS, Failure
from memind_schemas.event_feed import EVENT_STREAM_PATH, FollowEvents
from memind_schemas.execution import ARTIFACT_PATH, INPUT_PATH, LEASE_HEADER, UPLOAD_PATH, ArtifactRef
from memind_schemas.feeds import FEEDS, Update
from memind_schemas.health import Health
from memind_schemas.output import APPEND_OUTPUT_PATH, OUTPUT_PATH, FollowOutput, OutputBatch, OutputEvent
from memind_schemas.pages import PublicEvent
from memind_schemas.reads import LIST_EVENTS, READS, Read
from memind_schemas.roles import ROLES, PersonRole, may_act_as
from memind_schemas.sse import STREAM_PATH, StreamQuery
from memind_schemas.stored import EVENT_TYPES
from memind_schemas.users import USER_EXPORT_PATH, ExportUser, UserExportLine
from ops.specs.definitions import Definitions, Json
from ops.specs.docstrings import one_line

INFO = {"title": "Memind Orchestrator", "version": version("memind-orchestrator")}

Route = tuple[str, str, Json]

_TOKEN_ROLES = dict.fromkeys((*ROLES, *get_args(PersonRole)))
_PARAMETER = re.compile(r"\{(\w+)\}")
_FAILURES = {kind: {"$ref": "#/components/responses/Failure"} for kind in ("4XX", "5XX")}
_ANY_OBJECT = {"type": "object", "additionalProperties": True}
_BYTES = {"application/octet-stream": {}}


def document(definitions: Definitions) -> Json:
    paths = defaultdict(dict)
    for method, path, operation in (
        *(_command(definitions, row) for row in COMMANDS.values() if row.route),
        *(_read(definitions, row) for row in READS),
        *_streams(definitions),
        _user_export(definitions),
        *_artifacts(definitions),
        *_output(definitions),
        *_unauthenticated(definitions),
    ):
        paths[path][method.lower()] = operation
    codes = ", ".join(f"`{code}` {status}" for code, status in HTTP_STATUS.items())
    return definitions.as_components(
        {
            "openapi": "3.1.0",
            "info": INFO | {"description": "Every command is safe to send again. See docs/api.md."},
            "servers": [{"url": "http://127.0.0.1:7420"}],
            "paths": paths,
            "components": {
                "securitySchemes": {
                    "token": {
                        "type": "http",
                        "scheme": "bearer",
                        "description": "Each route's `x-roles` lists the roles that may call it.",
                    }
                },
                "responses": {
                    "Failure": _json(f"Codes and their statuses: {codes}.", definitions.of(Failure))
                },
            },
        },
        {PublicEvent.__name__: _typed_events(definitions)},
    )


def _typed_events(definitions: Definitions) -> Json:
    """An event as a union over its `type`, each member with the schema of its `data`."""
    bodies = defaultdict(list)
    for (name, _), kind in EVENT_TYPES.items():
        body = definitions.expanded(kind)
        is_public = "private" not in body["properties"]
        bodies[name].append(definitions.of(kind) if is_public else _without(body, ["private"]))
    members = [
        {
            "type": "object",
            "properties": {"type": {"const": name}, "data": each[0] if len(each) == 1 else {"anyOf": each}},
            "required": ["type", "data"],
        }
        for name, each in bodies.items()
    ]
    envelope = _without(definitions.expanded(PublicEvent), ["type", "data"])
    described = (
        "An event without its private body. A later release may add types, so skip those you do not know."
    )
    return envelope | {"title": PublicEvent.__name__, "description": described, "oneOf": members}


def _command(definitions: Definitions, command: Command) -> Route:
    method, path = command.route.split()
    request, reply = definitions.expanded(command.request), definitions.of(command.reply)
    in_path = _PARAMETER.findall(path)
    responses = {"200": _json("Committed.", reply)}
    if "created" in definitions.expanded(command.reply)["properties"]:
        responses = {"200": _json("A repeat.", reply), "201": _json("Created.", reply)}
    operation = _operation(command.name, request.get("description"), command.role, responses)
    operation["parameters"] = [_parameter(name, "path", request["properties"][name]) for name in in_path]
    body = _without(request, in_path) if in_path else request
    if body.get("properties") != {}:  # a union has neither properties nor required ones of its own
        content = {"application/json": {"schema": body if in_path else definitions.of(command.request)}}
        operation["requestBody"] = {"required": body.get("required") != [], "content": content}
    return method, path, operation


def _without(request: Json, names: list[str]) -> Json:
    return request | {
        "title": f"{request['title']}Body",
        "properties": {name: each for name, each in request["properties"].items() if name not in names},
        "required": [name for name in request["required"] if name not in names],
    }


def _read(definitions: Definitions, read: Read) -> Route:
    query, responses = definitions.expanded(read.query), {"200": _json("Found.", definitions.of(read.reply))}
    operation = _operation(read.query.__name__, query.get("description"), read.role, responses)
    if read.method == "POST":
        return "POST", read.path, operation | {"requestBody": _body(definitions.of(read.query))}
    return "GET", read.path, operation | {"parameters": _url_parameters(read.path, query)}


def _user_export(definitions: Definitions) -> Route:
    lines = {
        "description": "JSON lines, each as in `x-line`; see docs/deletion.md.",
        "content": {"application/jsonl": {"x-line": definitions.of(UserExportLine)}},
    }
    operation = _operation("ExportUser", ExportUser.__doc__, "admin", {"200": lines})
    return "POST", USER_EXPORT_PATH, operation | {"requestBody": _body(definitions.of(ExportUser))}


def _streams(definitions: Definitions) -> Iterator[Route]:
    described = "Server-sent events. The data of each `update` is as in `x-update`; see docs/streams.md."
    for feed in FEEDS:
        events = _events(described, "x-update", definitions.of(Update[feed.state]))
        query, path = definitions.expanded(StreamQuery), STREAM_PATH.format(feed=feed.name)
        yield _stream(f"Follow{feed.name.title()}", path, query, feed.single.role, events)

    described = "Server-sent events. The data of each `event` is as in `x-event`; see docs/streams.md."
    events = _events(described, "x-event", definitions.of(PublicEvent))
    yield _stream(
        "FollowEvents", EVENT_STREAM_PATH, definitions.expanded(FollowEvents), LIST_EVENTS.role, events
    )


def _stream(name: str, path: str, query: Json, role: str, events: Json) -> Route:
    operation = _operation(name, query["description"], role, {"200": events})
    resume = _parameter("Last-Event-ID", "header", {"type": "string"})
    return "GET", path, operation | {"parameters": [*_url_parameters(path, query), resume]}


def _events(description: str, key: str, schema: Json) -> Json:
    return {"description": description, "content": {"text/event-stream": {key: schema}}}


def _url_parameters(path: str, query: Json) -> list[Json]:
    return [
        _parameter(name, "path" if f"{{{name}}}" in path else "query", schema, name in query["required"])
        for name, schema in query["properties"].items()
    ]


def _artifacts(definitions: Definitions) -> Iterator[Route]:
    fields = definitions.expanded(ArtifactRef)["properties"]
    lease = _parameter(LEASE_HEADER, "header", {"type": "string"}, required=True)
    stored = {"201": _json("Stored.", definitions.of(ArtifactRef))}
    found = {"200": {"description": "Its bytes.", "content": _BYTES}}
    upload = _operation("UploadArtifact", "Store an artifact, under a live lease.", "worker", stored)
    for method, path, operation in (
        ("PUT", UPLOAD_PATH, upload | {"requestBody": {"content": _BYTES}}),
        ("GET", INPUT_PATH, _operation("FetchInput", "A job's input, under a live lease.", "worker", found)),
        ("GET", ARTIFACT_PATH, _operation("FetchArtifact", "An artifact of a job.", "service", found)),
    ):
        parameters = [_parameter(name, "path", fields[name]) for name in _PARAMETER.findall(path)]
        yield (
            method,
            path,
            operation | {"parameters": parameters + ([] if path == ARTIFACT_PATH else [lease])},
        )


def _output(definitions: Definitions) -> Iterator[Route]:
    query, batch = definitions.expanded(FollowOutput), definitions.expanded(OutputBatch)
    job_id = _parameter("jobId", "path", query["properties"]["jobId"])
    stored = {"200": _json("Stored, or a repeat.", {"type": "object"})}
    append = _operation("AppendOutput", batch["description"], "worker", stored)
    append["parameters"] = [job_id, _parameter(LEASE_HEADER, "header", {"type": "string"}, required=True)]
    append["requestBody"] = _body(definitions.of(OutputBatch))
    yield "POST", APPEND_OUTPUT_PATH, append

    described = "Server-sent events, whose data is as in `x-event`; see docs/output.md."
    events = _events(described, "x-event", definitions.of(OutputEvent))
    yield _stream("FollowOutput", OUTPUT_PATH, query, "service", events)


def _unauthenticated(definitions: Definitions) -> Iterator[Route]:
    health = definitions.of(Health)
    for path, name, responses in (
        ("/healthz", "Alive", {"200": _json("The api's process answers.", _ANY_OBJECT)}),
        ("/openapi.json", "OpenApi", {"200": _json("This document.", _ANY_OBJECT)}),
        (
            "/readyz",
            "Ready",
            {"200": _json("Every probe passes.", health), "503": _json("One fails.", health)},
        ),
        ("/metrics", "Metrics", {"200": {"description": "For Prometheus.", "content": {"text/plain": {}}}}),
    ):
        yield "GET", path, {"operationId": name, "security": [], "responses": responses}


def _operation(name: str, description: str | None, role: str, responses: Json) -> Json:
    described = {"description": one_line(description)} if description else {}
    return {
        "operationId": name,
        **described,
        "security": [{"token": []}],
        "x-roles": [holder for holder in _TOKEN_ROLES if may_act_as(holder, role)],
        "responses": responses | _FAILURES,
    }


def _parameter(name: str, place: str, schema: Json, required: bool = False) -> Json:
    """Describe a parameter. A URL cannot express null, so null is removed from its schema."""
    described = {"description": schema["description"]} if "description" in schema else {}
    if {"type": "null"} in schema.get("anyOf", ()):
        others = [each for each in schema["anyOf"] if each != {"type": "null"}]
        schema = others[0] if len(others) == 1 else {"anyOf": others}
    return {"name": name, "in": place, **described, "required": required or place == "path", "schema": schema}


def _body(schema: Json) -> Json:
    return {"required": True, "content": {"application/json": {"schema": schema}}}


def _json(description: str, schema: Json) -> Json:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
