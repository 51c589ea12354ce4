"""Asks each part of a deployment whether it is at work."""

import asyncio
from collections.abc import Awaitable

from memind_orchestrator.broker import internal
from memind_orchestrator.broker.link import Link
from memind_orchestrator.store import reading
from memind_orchestrator.store.database import Database
from memind_projections.registry import PROJECTIONS
from memind_schemas.errors import Refusal
from memind_schemas.health import Health, Probe

_SECONDS = 1.0


async def health(database: Database, link: Link) -> Health:
    checks = {
        "database": _database(database),
        "engine": _ping(link, "engine"),
        **{f"projector:{name}": _ping(link, name) for name in PROJECTIONS},
    }
    probes = [
        Probe("broker", link.is_up, "connected" if link.is_up else "not connected"),
        *await asyncio.gather(*(_probe(name, check) for name, check in checks.items())),
    ]
    return Health(all(probe.ok for probe in probes), probes)


async def _probe(name: str, check: Awaitable[str]) -> Probe:
    try:
        return Probe(name, True, await check)
    except Refusal:
        return Probe(name, False, "does not answer")  # anyone may read this, so the cause stays in the logs


async def _database(database: Database) -> str:
    async with database.connection(_SECONDS) as db:
        return f"at position {await reading.head_position(db)}"


async def _ping(link: Link, service: str) -> str:
    await link.ask(internal.ping(service), b"", _SECONDS)
    return "answers"
