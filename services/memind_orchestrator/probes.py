"""Health checks: pings the database, the engine, ingest and each projector, and answers such pings."""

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

_TIMEOUT_SECONDS = 1.0


class HealthResponder:
    """While entered, answers a service's pings with the number of seconds since it was last caught up."""

    def __init__(self, broker: ReconnectingConnection, service: str) -> None:
        self._broker = broker
        self._caught_up_at = time.monotonic()
        self._subscription = broker.listening(internal.ping_subject(service), self._reply)

    async def __aenter__(self) -> Self:
        await self._subscription.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._subscription.__aexit__(None, None, None)

    def report(self, *, caught_up: bool) -> None:
        """Called by the service after each round of work."""
        if caught_up:
            self._caught_up_at = time.monotonic()

    async def _reply(self, ping: Msg) -> None:
        await self._broker.send(ping.reply, b"%d" % (time.monotonic() - self._caught_up_at))


async def health(database: Database, broker: ReconnectingConnection) -> Health:
    checks = {
        "database": _check_database(database),
        "engine": _ping(broker, "engine"),
        "ingest": _ping(broker, "ingest"),
        **{f"projector:{name}": _ping(broker, name) for name in PROJECTIONS},
    }
    probes = [
        Probe("broker", broker.is_up, "connected" if broker.is_up else "not connected"),
        *await asyncio.gather(*(_probe(name, check) for name, check in checks.items())),
    ]
    return Health(all(probe.ok for probe in probes), probes)


async def _probe(name: str, check: Awaitable[tuple[bool, str]]) -> Probe:
    try:
        return Probe(name, *await check)
    except Refusal:
        return Probe(name, False, "does not answer")  # health is public, so it does not give the cause


async def _check_database(database: Database) -> tuple[bool, str]:
    async with database.connection(_TIMEOUT_SECONDS) as db:
        return True, f"at position {await reading.head_position(db)}"


async def _ping(broker: ReconnectingConnection, service: str) -> tuple[bool, str]:
    behind = int(await broker.send_request(internal.ping_subject(service), b"", _TIMEOUT_SECONDS))
    return (True, "current") if behind < MAX_SECONDS_BEHIND else (False, f"has not caught up for {behind} s")
