"""The register of engines, through which the leader learns of its standbys' settings."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from asyncpg import Record

from memind_domain.routing.gate_settings import Digests, EngineStart, RegisteredEngine
from memind_projections.projection import Connection
from memind_schemas.codec import decoder, encode
from memind_schemas.gates import GateSettings

# A heartbeat that lies in the future was written before the database's clock went back.
_IS_RUNNING = "(not has_stopped and abs(extract(epoch from clock_timestamp() - last_seen_at)) < 3)"

# A successor is an engine that started after this one was last seen, under the same id. A container may get a new
# host name at each start, so for the kill switch an id that has never been seen also counts.
_HAS_SUCCESSOR = """exists (
    select from memind_orchestrator.engines as later
    where later.started_at > engines.last_seen_at
      and (later.engine_id = engines.engine_id or (later.predecessor is null and engines.kill_switch))
)"""

# Of several engines that share an id, the one that has been silent for longest is the one that was restarted.
_REGISTER = f"""
insert into memind_orchestrator.engines
    (name, engine_id, kill_switch, digests, user_digests, pending, started_at, last_seen_at,
     predecessor, predecessor_user_digests)
select $1, $2, $3, $4, $5, $6, now(), now(), predecessor.digests, predecessor.user_digests
from (select) as starting left join (
    select digests, user_digests from memind_orchestrator.engines
    where engine_id = $2 and not {_HAS_SUCCESSOR} order by last_seen_at limit 1
) as predecessor on true
on conflict (name) do nothing
"""

# The row is missing after a restore or a long freeze. It is then inserted without counting as a start.
_HEARTBEAT = """
insert into memind_orchestrator.engines (name, engine_id, kill_switch, digests, user_digests, started_at, last_seen_at)
values ($1, $2, $3, $4, $5, '-infinity', now())
on conflict (name) do update set last_seen_at = excluded.last_seen_at
"""

_STOP = "update memind_orchestrator.engines set has_stopped = true where name = $1"

_FORGET = f"""
delete from memind_orchestrator.engines
where pending is null and not {_IS_RUNNING}
  and ({_HAS_SUCCESSOR} or (not kill_switch and last_seen_at < now() - interval '30 days'))
"""

_LIST = f"select *, {_IS_RUNNING} as is_running from memind_orchestrator.engines order by started_at, name"

_RECORDED = """
update memind_orchestrator.engines set pending = null, predecessor_user_digests = null where name = any($1)
"""


class Registration(NamedTuple):
    name: str
    engine_id: str
    kill_switch: bool
    digests: bytes
    user_digests: Collection[str] = ()


async def register(db: Connection, engine: Registration, settings: GateSettings) -> None:
    await db.execute(_REGISTER, *engine, encode(settings))


async def heartbeat(db: Connection, engine: Registration) -> None:
    await db.execute(_HEARTBEAT, *engine)


async def mark_stopped(db: Connection, engine: Registration) -> None:
    await db.execute(_STOP, engine.name)


async def forget_replaced(db: Connection) -> None:
    await db.execute(_FORGET)


async def mark_recorded(db: Connection, names: Collection[str]) -> None:
    await db.execute(_RECORDED, names)


async def last_seen(db: Connection) -> list[tuple[RegisteredEngine, datetime]]:
    """Every engine in the register, in the order of their starts."""
    return [(_engine(row), row["last_seen_at"]) for row in await db.fetch(_LIST)]


def _engine(row: Record) -> RegisteredEngine:
    digests = decoder(Digests).decode
    start = None
    if row["pending"]:
        start = EngineStart(
            decoder(GateSettings).decode(row["pending"]),
            digests(row["predecessor"] or b"{}"),
            frozenset(row["predecessor_user_digests"] or ()),
        )
    return RegisteredEngine(
        row["name"],
        row["is_running"],
        row["kill_switch"],
        digests(row["digests"]),
        start,
        frozenset(row["user_digests"]),
    )
