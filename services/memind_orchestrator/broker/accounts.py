"""The broker's accounts and permissions, derived from the table of commands.

Subject permissions alone do not hold, because NATS checks neither reply nor deliver subjects: a caller
could make the engine or JetStream publish where it may not. So each role has an account to itself, and
whatever it redirects lands there.
"""

from typing import Any

import msgspec

from memind_orchestrator.broker import internal
from memind_orchestrator.settings import Tokens
from memind_schemas.commands import COMMANDS
from memind_schemas.roles import ROLES, Role, may_act_as
from memind_schemas.subjects import (
    COMMAND_PREFIX,
    INGEST_SUBJECT,
    PROJECTION_STREAM,
    inbox_prefix,
    jetstream_prefix,
)

_CORE = "MEMIND_CORE"

_OWN_API, _BORROWED_API = jetstream_prefix("service"), jetstream_prefix("admin")

# Enough to read the projection stream with a pull consumer. Portal's account lends it to admin's.
_STREAM_READING = (
    f"STREAM.INFO.{PROJECTION_STREAM}",
    f"CONSUMER.CREATE.{PROJECTION_STREAM}",
    f"CONSUMER.CREATE.{PROJECTION_STREAM}.>",
    f"CONSUMER.INFO.{PROJECTION_STREAM}.*",
    f"CONSUMER.DELETE.{PROJECTION_STREAM}.*",
    f"CONSUMER.MSG.NEXT.{PROJECTION_STREAM}.*",
)
_STREAM_RIGHTS: dict[Role, tuple[str, ...]] = {
    "service": (f"{_OWN_API}.>", "$JS.ACK.>", "$JS.FC.>", INGEST_SUBJECT),
    "admin": (f"{_BORROWED_API}.>",),
}


def render(tokens: Tokens) -> str:
    """The `accounts` block of a nats-server configuration. It holds the tokens."""
    accounts = {_account(role): _role_account(role, tokens) for role in ROLES}
    accounts[_CORE] = {
        "users": [{"user": internal.CORE_USER, "password": tokens.of("internal")}],
        "exports": [
            {"service": internal.intake_subject(role, ">"), "accounts": [_account(role)]} for role in ROLES
        ],
    }

    portal, admin = accounts[_account("service")], accounts[_account("admin")]
    portal["jetstream"] = "enabled"
    portal["users"].append({"user": internal.STREAMS_USER, "password": tokens.of("internal")})
    portal["exports"] = []
    for call in _STREAM_READING:
        lent = f"{_OWN_API}.{call}"
        portal["exports"].append(
            {"service": lent, "accounts": [_account("admin")], "response_type": "stream"}
        )
        source = {"account": _account("service"), "subject": lent}
        admin["imports"].append({"service": source, "to": f"{_BORROWED_API}.{call}"})
    return f"accounts: {msgspec.json.format(msgspec.json.encode(accounts)).decode()}\n"


def _account(role: Role) -> str:
    return f"MEMIND_{role.upper()}"


def _role_account(role: Role, tokens: Tokens) -> dict[str, Any]:
    commands = [f"{COMMAND_PREFIX}.{row.name}" for row in COMMANDS.values() if may_act_as(role, row.role)]
    may_publish = [*commands, *_STREAM_RIGHTS.get(role, ())]
    permissions = {
        "publish": {"allow": may_publish} if may_publish else {"deny": [">"]},
        # A push consumer delivers wherever Portal likes.
        "subscribe": {"deny": [f"{inbox_prefix(internal.STREAMS_USER)}.>"]}
        if role == "service"
        else {"allow": [f"{inbox_prefix(role)}.>"]},
    }
    commands_in = {"account": _CORE, "subject": internal.intake_subject(role, ">")}
    return {
        "users": [{"user": role, "password": tokens.of(role), "permissions": permissions}],
        "imports": [{"service": commands_in, "to": f"{COMMAND_PREFIX}.>"}],
    }
