"""Creates and replaces whole databases on the local stack's PostgreSQL server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import asyncpg

_STAGING = "memind_restoring"


async def create_database(url: str) -> None:
    """Create the database that `url` names, unless it exists."""
    db = await asyncpg.connect(url, database="postgres")
    try:
        with suppress(asyncpg.DuplicateDatabaseError):
            await db.execute(f"create database {_name(url)}")
    finally:
        await db.close()


@asynccontextmanager
async def replacing_database(url: str) -> AsyncIterator[str]:
    """Yield the URL of a new, empty database. If the block succeeds, it replaces the one that `url` names."""
    name = _name(url)
    db = await asyncpg.connect(url, database="postgres")
    try:
        await db.execute(f"drop database if exists {_STAGING}")
        await db.execute(f"create database {_STAGING}")
        yield urlsplit(url)._replace(path=f"/{_STAGING}").geturl()
        # The swap is one transaction, so a complete database has the name even if this process is killed.
        await db.execute(
            f"alter database {name} rename to {_STAGING}_old; alter database {_STAGING} rename to {name};"
            f"alter database {_STAGING}_old rename to {_STAGING}"
        )
    finally:
        await db.execute(f"drop database if exists {_STAGING} with (force)")
        await db.close()


def _name(url: str) -> str:
    return urlsplit(url).path.lstrip("/")
