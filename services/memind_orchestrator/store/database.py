"""The PostgreSQL connection pool. Outages and timeouts are raised as an `unavailable` refusal."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

import asyncpg

from memind_orchestrator.settings import DatabaseSettings
from memind_projections.projection import Connection
from memind_schemas.errors import Refusal

DEADLINE_SECONDS = 10.0

_OUTAGES = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.PostgresSystemError,
    asyncpg.TransactionRollbackError,
    asyncpg.InvalidTransactionStateError,  # a standby that is not promoted yet is read-only
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.UndefinedTableError,  # not migrated yet, or a read model is being made
)

# A cached plan is kept while its table grows. A sequential scan that was planned for an empty table would later
# run on a large one.
_FOR_CACHED_PLANS = {"enable_seqscan": "off", "jit": "off"}

# The timeout releases the locks of a frozen process, so that its standby can take over.
_BEGIN = "begin{}; set local idle_in_transaction_session_timeout = '5s'"


class Database:
    """A pool that connects on demand. It keeps no session state, so it works through PgBouncer."""

    def __init__(self, settings: DatabaseSettings, name: str, size: int = 2) -> None:
        planning = _FOR_CACHED_PLANS if settings.statement_cache_size else {}
        self._pool = asyncpg.create_pool(
            settings.database_url,
            min_size=0,
            max_size=size,
            reset=_nothing_to_reset,
            statement_cache_size=settings.statement_cache_size,
            server_settings={"application_name": f"memind-{name}", **planning},
        )

    async def __aenter__(self) -> Self:
        await self._pool
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pool.terminate()

    @asynccontextmanager
    async def connection(self, seconds: float = DEADLINE_SECONDS) -> AsyncIterator[Connection]:
        """Borrow a connection for at most `seconds`. If the block fails, a write in it may still commit."""
        try:
            async with asyncio.timeout(seconds):
                db = await self._pool.acquire()
                try:
                    yield db
                except Refusal:
                    raise
                except BaseException:
                    _terminate(db)
                    raise
                finally:
                    await self._pool.release(db)
        except TimeoutError:
            raise Refusal("unavailable", f"PostgreSQL did not answer within {seconds:g} s") from None
        except _OUTAGES as error:
            raise Refusal("unavailable", f"PostgreSQL: {error}") from error

    @asynccontextmanager
    async def transaction(
        self, seconds: float = DEADLINE_SECONDS, *, durable: bool = True, repeatable_read: bool = False
    ) -> AsyncIterator[Connection]:
        """Run the block in a transaction.

        With `durable=False` the commit does not wait for the disk, which suits data that can be derived again.
        """
        begin = _BEGIN.format(" isolation level repeatable read" if repeatable_read else "")
        async with self.connection(seconds) as db:
            await db.execute(begin if durable else f"{begin}; set local synchronous_commit = off")
            try:
                yield db
            except Refusal:
                await db.execute("rollback")
                raise
            await db.execute("commit")


async def _nothing_to_reset(db: object) -> None:
    pass


def _terminate(db: Connection) -> None:
    """Close the socket. A cancellation or a rollback would wait for a server that may be frozen."""
    try:
        db.terminate()
    except asyncpg.InterfaceError:
        return  # the server closed it first, and the pool has taken it back
