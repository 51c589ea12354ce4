"""AsyncAPI 3 for NATS, from the orchestrator's side: it receives commands and events, and sends updates."""

from collections.abc import Iterator
from typing import Any

from memind_schemas.commands import COMMANDS, RECORD_PORTAL_EVENT
from memind_schemas.errors import Failure
from memind_schemas.feeds import CURRENT, FEEDS, Update
from memind_schemas.roles import ROLES, may_act_as
from memind_schemas.subjects import (
    COMMAND_PREFIX,
    INGEST_STREAM,
    INGEST_SUBJECT,
    PROJECTION_PREFIX,
    PROJECTION_STREAM,
    inbox_prefix,
)
from ops.specs.definitions import Definitions, Json
from ops.specs.docstrings import one_line
from ops.specs.openapi import INFO

_KEY = {"description": "The key. One that is not `[A-Za-z0-9_:-]{1,128}` becomes `~` and its SHA-256 in hex."}


def document(definitions: Definitions) -> Json:
    channels, operations = {}, {}
    for name, channel, operation in (*_commands(definitions), _ingest(definitions), *_feeds(definitions)):
        channels[name] = channel
        if operation:
            operations[name] = {"channel": {"$ref": f"#/channels/{name}"}, **operation}
    users = {
        role: {
            "type": "userPassword",
            "description": f"The user `{role}`, with its token as password and `{inbox_prefix(role)}` as inbox prefix.",
        }
        for role in ROLES
    }
    whole = {
        "asyncapi": "3.0.0",
        "info": INFO
        | {"description": "A command is a NATS request, and is safe to send again. See docs/api.md."},
        "defaultContentType": "application/json",
        "servers": {"local": {"host": "127.0.0.1:7422", "protocol": "nats"}},
        "channels": channels,
        "operations": operations,
        "components": {"securitySchemes": users},
    }
    return _as_draft_7(definitions.as_components(whole))


def _commands(definitions: Definitions) -> Iterator[tuple[str, Json, Json | None]]:
    for row in COMMANDS.values():
        if row.route:
            described = one_line(definitions.expanded(row.request).get("description"))
            reply = {"channel": {"$ref": f"#/channels/{row.name}.reply"}}
            yield (
                row.name,
                _channel(definitions, f"{COMMAND_PREFIX}.{row.name}", request=row.request),
                _operation("receive", described, row.role) | {"reply": reply},
            )
            yield f"{row.name}.reply", _channel(definitions, None, reply=row.reply, failure=Failure), None


def _ingest(definitions: Definitions) -> tuple[str, Json, Json]:
    described = (
        f"Portal's events, published through JetStream to {INGEST_STREAM}, in any order and at least once."
    )
    channel = _channel(definitions, INGEST_SUBJECT, event=RECORD_PORTAL_EVENT.request)
    return "ingest", channel, _operation("receive", described, "service") | {"security": [_user("service")]}


def _feeds(definitions: Definitions) -> Iterator[tuple[str, Json, Json]]:
    described = f"In the JetStream stream {PROJECTION_STREAM}, at least once and in order for each key."
    for feed in FEEDS:
        address = f"{PROJECTION_PREFIX}.{feed.name}.{'{key}' if feed.key_field else CURRENT}"
        channel = _channel(definitions, address, update=Update[feed.state])
        keyed = {"parameters": {"key": _KEY}} if feed.key_field else {}
        yield f"stream.{feed.name}", channel | keyed, _operation("send", described, "service")


def _channel(definitions: Definitions, address: str | None, **messages: Any) -> Json:
    return {
        "address": address,
        "messages": {name: {"payload": definitions.of(kind)} for name, kind in messages.items()},
    }


def _operation(action: str, description: str, role: str) -> Json:
    described = {"description": description} if description else {}
    return {
        "action": action,
        **described,
        "security": [_user(user) for user in ROLES if may_act_as(user, role)],
    }


def _user(role: str) -> Json:
    return {"$ref": f"#/components/securitySchemes/{role}"}


def _as_draft_7(node: Any) -> Any:
    """Convert to JSON Schema draft 7, which AsyncAPI uses.

    It writes tuples differently, and `discriminator` means something else.
    """
    if isinstance(node, list):
        return [_as_draft_7(each) for each in node]
    if not isinstance(node, dict):
        return node
    node = {name: _as_draft_7(each) for name, each in node.items()}
    if "anyOf" in node:
        node.pop("discriminator", None)
    if "prefixItems" in node:
        node["items"] = node.pop("prefixItems")  # `maxItems` already bounds it
    return node
