"""Health checks: pings the database, the engine, ingest, each projector and each publisher, and answers pings."""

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
from memind_schemas.feeds import FEEDS
from memind_schemas.health import Health, Probe

MAX_SECONDS_BEHIND = 30

_TIMEOUT_SECONDS = 1.0
_NEVER = 2**31
"""The answer to a ping from a service that has not caught up yet."""


def publisher_of(feed: str) -> str:
    """The name of the probe, and of the service, for a feed's publisher."""
    return f"publisher:{feed}"


class HealthResponder:
    """While entered, answers a service's pings with the number of seconds since it was last caught up.

    A service is unhealthy until it has first caught up, so one that keeps failing and starting over never looks
    healthy.
    """

    def __init__(self, broker: ReconnectingConnection, service: str) -> None:
        self._broker = broker
        self._subject = internal.ping_subject(service)
        self._caught_up_at: float | None = None

    async def __aenter__(self) -> Self:
        self._subscription = self._broker.listening(self._subject, self._reply)
        await self._subscription.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._caught_up_at = None
        await self._subscription.__aexit__(None, None, None)

    def report(self, *, caught_up: bool) -> None:
        """Note whether the service is caught up. It calls this after each round of work."""
        if caught_up:
            self._caught_up_at = time.monotonic()

    async def _reply(self, ping: Msg) -> None:
        behind = _NEVER if self._caught_up_at is None else time.monotonic() - self._caught_up_at
        await self._broker.send(ping.reply, b"%d" % behind)


async def health(database: Database, broker: ReconnectingConnection) -> Health:
    checks = {
        "database": _check_database(database),
        "engine": _ping(broker, "engine"),
        "ingest": _ping(broker, "ingest"),
        **{f"projector:{name}": _ping(broker, name) for name in PROJECTIONS},
        **{name: _ping(broker, name) for name in (publisher_of(feed.name) for feed in FEEDS)},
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
    if behind == _NEVER:
        return False, "has not caught up yet"
    return (True, "current") if behind < MAX_SECONDS_BEHIND else (False, f"has not caught up for {behind} s")
