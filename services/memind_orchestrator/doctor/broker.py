"""Checks NATS: its accounts and permissions, its maximum message size, and the JetStream streams."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress

import nats.js.errors
from nats.aio.client import Client as Nats
from nats.js.api import StorageType, StreamInfo

from memind_orchestrator.broker import internal, marks
from memind_orchestrator.broker.connection import OUTAGES, connect, unavailable
from memind_orchestrator.broker.stream_info import is_clustered
from memind_orchestrator.doctor.findings import TIMEOUT_SECONDS, Finding
from memind_orchestrator.settings import HeldToken
from memind_schemas.commands import COMMANDS, RECORD_PORTAL_EVENT
from memind_schemas.errors import SETTING_PREFIX, Refusal, SetupError
from memind_schemas.fields import MAX_MESSAGE_BYTES
from memind_schemas.roles import ROLES, may_act_as
from memind_schemas.subjects import COMMAND_PREFIX, INGEST_STREAM, PROJECTION_STREAM, jetstream_prefix

REQUIRED_MAX_PAYLOAD = 2 * MAX_MESSAGE_BYTES
"""The broker's default. A reply may be larger than any request."""

_RECONFIGURE = "give NATS what `memind-orchestrator broker-config` prints, and restart it"
_CREATED_BY = {PROJECTION_STREAM: "a projector", INGEST_STREAM: "the engine", marks.STREAM: "the engine"}


async def check_broker(url: str, tokens: list[HeldToken], replicas: int | None) -> AsyncIterator[Finding]:
    yield (anonymous := await _check_anonymous_access(url))
    if anonymous.status != "ok":
        return
    logins = [(token.owner, token) for token in tokens]
    logins += [(internal.STREAMS_USER, token) for token in tokens if token.owner == "internal"]
    async with AsyncExitStack() as opened:
        accounts = await asyncio.gather(*(_log_in(opened, url, *login) for login in logins))
        for finding, _ in accounts:
            yield finding
        connections = {user: each for (user, _), (_, each) in zip(logins, accounts, strict=True) if each}
        if connections:
            yield _check_max_payload(next(iter(connections.values())))
        for name in _CREATED_BY:
            readers = (internal.STREAMS_USER, "service", *(["admin"] if name == PROJECTION_STREAM else []))
            if user := next((user for user in readers if user in connections), None):
                yield await _check_stream(connections[user], user, name, replicas)
            else:
                yield Finding(f"stream:{name}", "skipped", f"needs {SETTING_PREFIX}SERVICE_TOKEN")


async def _check_anonymous_access(url: str) -> Finding:
    try:
        anonymous = await connect(url, None, None)
    except SetupError as error:
        return Finding("broker", "failed", str(error), "correct it; see docs/operations.md")
    except Refusal as refusal:
        if refusal.code == "unauthorized":
            return Finding("broker", "ok", "answers, and asks for credentials")
        return Finding("broker", "failed", refusal.message, f"start it, or correct {SETTING_PREFIX}NATS_URL")
    await anonymous.close()
    return Finding("broker", "failed", "accepts connections without credentials", _RECONFIGURE)


async def _log_in(
    opened: AsyncExitStack, url: str, user: str, token: HeldToken
) -> tuple[Finding, Nats | None]:
    """Connect as `user`, and check that each command of its role reaches the engine."""
    check, errors = f"broker:{internal.next_user(user) if token.is_next else user}", []

    async def record_error(error: Exception) -> None:
        errors.append(str(error).lower())

    try:
        connection = await connect(url, user, token.value, on_error=record_error)
    except Refusal as refusal:
        return Finding(check, "failed", refusal.message, f"correct {token.setting}, or {_RECONFIGURE}"), None
    opened.push_async_callback(connection.close)

    # Send each command a JSON array, which the engine refuses. Skip Portal's events: their refusals are recorded.
    names = [
        row.name
        for role in ROLES
        for row in COMMANDS.values()
        if role == user and may_act_as(role, row.role) and row is not RECORD_PORTAL_EVENT
    ]
    answered = await asyncio.gather(*(_is_answered(connection, name) for name in names))
    if denied := [name for name in names if any(f'{COMMAND_PREFIX}.{name}"' in each for each in errors)]:
        return Finding(check, "failed", f"may not send {', '.join(denied)}", _RECONFIGURE), connection
    if not all(answered):
        remedy = f"start the engine; if it is running, {_RECONFIGURE}"
        return Finding(check, "failed", "logs in, but no engine answers its commands", remedy), connection
    return Finding(check, "ok", "logs in" + (", and reaches the engine" if names else "")), connection


async def _is_answered(connection: Nats, command: str) -> bool:
    with suppress(*OUTAGES):
        return bool(await connection.request(f"{COMMAND_PREFIX}.{command}", b"[]", TIMEOUT_SECONDS))
    return False


def _check_max_payload(connection: Nats) -> Finding:
    detail = f"is {connection.max_payload} bytes"
    if connection.max_payload < REQUIRED_MAX_PAYLOAD:
        return Finding("broker:max_payload", "failed", detail, f"raise it to {REQUIRED_MAX_PAYLOAD} or more")
    return Finding("broker:max_payload", "ok", detail)


async def _check_stream(connection: Nats, user: str, name: str, replicas: int | None) -> Finding:
    jetstream = connection.jetstream(prefix=jetstream_prefix(user), timeout=TIMEOUT_SECONDS)
    try:
        return _check_stream_info(f"stream:{name}", await jetstream.stream_info(name), replicas)
    except nats.js.errors.NotFoundError:
        remedy = f"start {_CREATED_BY[name]}, which creates it; {SETTING_PREFIX}STREAM_REPLICAS above 1 needs a cluster"
        remedy += ", and JetStream's max_file_store needs room for twice STREAM_MAX_BYTES"
        return Finding(f"stream:{name}", "failed", "does not exist", remedy)
    except OUTAGES as error:
        remedy = "turn JetStream on; after a full disk, restart NATS; on a cluster, start a majority of its servers"
        return Finding(f"stream:{name}", "failed", unavailable(error).message, remedy)


def _check_stream_info(check: str, stream: StreamInfo, replicas: int | None) -> Finding:
    config, messages = stream.config, stream.state.messages
    followers = (stream.cluster and stream.cluster.replicas) or []
    copies = 1 + len(followers)
    is_full = (
        messages >= (config.max_msgs or 0) > 0 or stream.state.bytes > 0.99 * (config.max_bytes or 0) > 0
    )
    if config.discard == "new" and is_full:
        return Finding(check, "failed", "is full, and refuses events", "start the engine, which drains it")
    if config.storage == StorageType.MEMORY:
        return Finding(
            check, "failed", "is kept in memory", "delete it once it is drained; it is then recreated"
        )
    if config.name == marks.STREAM and not messages:
        detail = "holds no mark, so a loss of the log's last events could go unnoticed"
        return Finding(check, "warning", detail, "the leading engine writes it: read its log")
    if replicas and copies != replicas:
        remedy = f"give the engine and the projectors this {SETTING_PREFIX}STREAM_REPLICAS, on a cluster that large"
        return Finding(check, "failed", f"has {copies} of the {replicas} copies that are set", remedy)
    if unhealthy := [str(peer.name) for peer in followers if peer.offline or not peer.current]:
        detail = f"its copy on {', '.join(unhealthy)} is offline or behind"
        return Finding(check, "warning", detail, "bring that server back before another fails")
    if copies == 1 and is_clustered(stream):
        return Finding(
            check, "warning", "has one copy, on a cluster", f"set {SETTING_PREFIX}STREAM_REPLICAS=3"
        )
    if (config.max_bytes or 0) <= 0:
        remedy = f"raise JetStream's max_file_store or lower {SETTING_PREFIX}STREAM_MAX_BYTES, and restart the services"
        return Finding(check, "warning", "has no limit in bytes", remedy)
    return Finding(check, "ok", f"messages: {messages}, copies: {copies}")
