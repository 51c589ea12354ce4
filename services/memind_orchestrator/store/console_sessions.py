"""The table of console sessions."""

from datetime import timedelta

from memind_projections.projection import Connection

_OPEN = """
with expired as (delete from memind_orchestrator.console_sessions where expires_at < now())
insert into memind_orchestrator.console_sessions (key, expires_at) values ($1, now() + $2)
"""
_IS_OPEN = "select true from memind_orchestrator.console_sessions where key = $1 and expires_at > now()"
_CLOSE = "delete from memind_orchestrator.console_sessions where key = $1"


async def add(db: Connection, key: bytes, lifetime: timedelta) -> None:
    """Store a session, and delete those that have expired."""
    await db.execute(_OPEN, key, lifetime)


async def is_open(db: Connection, key: bytes) -> bool:
    return bool(await db.fetchval(_IS_OPEN, key))


async def remove(db: Connection, key: bytes) -> None:
    await db.execute(_CLOSE, key)
