"""Asks each part of a deployment whether it is at work and current, and gives the parts their answer."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Self

from nats.aio.msg import Msg

from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.store import reading
from memind_orchestrator.store.database import Database
from memind_projections.registry import PROJECTIONS
from memind_schemas.errors import Refusal
from memind_schemas.health import Health, Probe

MAX_SECONDS_BEHIND = 30

_SECONDS = 1.0


class HealthResponder:
    """While entered, answers a service's pings with the seconds since it last had nothing left to do."""

    def __init__(self, link: ReconnectingConnection, service: str) -> None:
        self._broker = link
        self._caught_up_at = time.monotonic()
        self._listening = link.listening(internal.ping_subject(service), self._pong)

    async def __aenter__(self) -> Self:
        await self._listening.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._listening.__aexit__(None, None, None)

    def beat(self, *, caught_up: bool) -> None:
        if caught_up:
            self._caught_up_at = time.monotonic()

    async def _pong(self, ping: Msg) -> None:
        await self._broker.send(ping.reply, b"%d" % (time.monotonic() - self._caught_up_at))


async def health(database: Database, link: ReconnectingConnection) -> Health:
    checks = {
        "database": _database(database),
        "engine": _ping(link, "engine"),
        "ingest": _ping(link, "ingest"),
        **{f"projector:{name}": _ping(link, name) for name in PROJECTIONS},
    }
    probes = [
        Probe("broker", link.is_up, "connected" if link.is_up else "not connected"),
        *await asyncio.gather(*(_probe(name, check) for name, check in checks.items())),
    ]
    return Health(all(probe.ok for probe in probes), probes)


async def _probe(name: str, check: Awaitable[tuple[bool, str]]) -> Probe:
    try:
        return Probe(name, *await check)
    except Refusal:
        return Probe(name, False, "does not answer")  # anyone may read this, so the cause stays in the logs


async def _database(database: Database) -> tuple[bool, str]:
    async with database.connection(_SECONDS) as db:
        return True, f"at position {await reading.head_position(db)}"


async def _ping(link: ReconnectingConnection, service: str) -> tuple[bool, str]:
    behind = int(await link.send_request(internal.ping_subject(service), b"", _SECONDS))
    return (True, "current") if behind < MAX_SECONDS_BEHIND else (False, f"has not caught up for {behind} s")
