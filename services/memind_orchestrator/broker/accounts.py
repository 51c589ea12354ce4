"""Generates the broker's accounts and permissions from the table of commands.

Subject permissions are not enough, because NATS does not check reply or deliver subjects: a caller could make
the engine or JetStream publish to a subject that the caller may not use. So each role has its own account, and
a redirected message stays inside that account.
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

_ONE_BLOCK = "# NATS keeps only the last `accounts` block. If you have one, use `broker-config --entries`.\n"

_OWN_API, _IMPORTED_API = jetstream_prefix("service"), jetstream_prefix("admin")

# The JetStream calls that a pull consumer of the projection stream needs. Portal's account exports them to
# admin's.
_STREAM_READ_CALLS = (
    f"STREAM.INFO.{PROJECTION_STREAM}",
    f"CONSUMER.CREATE.{PROJECTION_STREAM}",
    f"CONSUMER.CREATE.{PROJECTION_STREAM}.>",
    f"CONSUMER.INFO.{PROJECTION_STREAM}.*",
    f"CONSUMER.DELETE.{PROJECTION_STREAM}.*",
    f"CONSUMER.MSG.NEXT.{PROJECTION_STREAM}.*",
)
_STREAM_PERMISSIONS: dict[Role, tuple[str, ...]] = {
    "service": (f"{_OWN_API}.>", "$JS.ACK.>", "$JS.FC.>", INGEST_SUBJECT),
    "admin": (f"{_IMPORTED_API}.>",),
}


def render(tokens: Tokens) -> str:
    """The `accounts` block of a nats-server configuration. It holds the tokens."""
    return f"{_ONE_BLOCK}accounts: {_formatted(_accounts(tokens))}\n"


def render_entries(tokens: Tokens) -> str:
    """The same accounts without the block around them, for a configuration that has accounts already."""
    return "".join(f"{name}: {_formatted(account)}\n" for name, account in _accounts(tokens).items())


def _formatted(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def _accounts(tokens: Tokens) -> dict[str, dict[str, Any]]:
    accounts = {_account(role): _role_account(role, tokens) for role in ROLES}
    accounts[_CORE] = {
        "users": _users(internal.CORE_USER, "internal", tokens),
        "exports": [
            {"service": internal.intake_subject(role, ">"), "accounts": [_account(role)]} for role in ROLES
        ],
    }

    portal, admin = accounts[_account("service")], accounts[_account("admin")]
    portal["jetstream"] = "enabled"
    portal["users"] += _users(internal.STREAMS_USER, "internal", tokens)
    portal["exports"] = []
    for call in _STREAM_READ_CALLS:
        exported = f"{_OWN_API}.{call}"
        portal["exports"].append(
            {"service": exported, "accounts": [_account("admin")], "response_type": "stream"}
        )
        source = {"account": _account("service"), "subject": exported}
        admin["imports"].append({"service": source, "to": f"{_IMPORTED_API}.{call}"})
    return accounts


def _users(user: str, owner: str, tokens: Tokens, **options: object) -> list[dict[str, object]]:
    """An entry for each valid token of `owner`."""
    return [
        {"user": internal.next_user(user) if token.is_next else user, "password": token.value, **options}
        for token in tokens.held()
        if token.owner == owner
    ]


def _account(role: Role) -> str:
    return f"MEMIND_{role.upper()}"


def _role_account(role: Role, tokens: Tokens) -> dict[str, Any]:
    commands = [f"{COMMAND_PREFIX}.{row.name}" for row in COMMANDS.values() if may_act_as(role, row.role)]
    may_publish = [*commands, *_STREAM_PERMISSIONS.get(role, ())]
    permissions = {
        "publish": {"allow": may_publish} if may_publish else {"deny": [">"]},
        # Portal may subscribe widely, because it chooses the deliver subjects of its push consumers.
        "subscribe": {"deny": [f"{inbox_prefix(internal.STREAMS_USER)}.>"]}
        if role == "service"
        else {"allow": [f"{inbox_prefix(role)}.>"]},
    }
    commands_in = {"account": _CORE, "subject": internal.intake_subject(role, ">")}
    return {
        "users": _users(role, role, tokens, permissions=permissions),
        "imports": [{"service": commands_in, "to": f"{COMMAND_PREFIX}.>"}],
    }
