"""The PostgreSQL connection pool. Outages and timeouts are raised as an `unavailable` refusal."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

import asyncpg

from memind_orchestrator.settings import DatabaseSettings
from memind_orchestrator.store.connecting import Connector
from memind_projections.projection import Connection
from memind_schemas.errors import SETTING_PREFIX, Refusal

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
    asyncpg.LockNotAvailableError,  # the role has a `lock_timeout`
    asyncpg.UndefinedTableError,  # not migrated yet, or a read model is being made
)

_POOLER_ERRORS = (asyncpg.DuplicatePreparedStatementError, asyncpg.InvalidSQLStatementNameError)

POOLER_ADVICE = f"behind a pooler in transaction mode, set {SETTING_PREFIX}STATEMENT_CACHE_SIZE=0"

# A cached plan is kept while its table grows. A sequential scan that was planned for an empty table would later
# run on a large one. These are not start-up parameters, because PgBouncer refuses those that it does not know.
_FOR_CACHED_PLANS = "set enable_seqscan = off; set jit = off"

# The timeout releases the locks of a frozen process, so that its standby can take over. The name lets that
# standby find the transaction, even if a pooler has renamed the session.
_BEGIN = """
begin isolation level {isolation};
set local idle_in_transaction_session_timeout = '5s';
set local application_name = '{name}'
"""


class Database:
    """A pool that connects on demand. Without a statement cache, it keeps no session state."""

    def __init__(self, settings: DatabaseSettings, name: str, size: int = 2) -> None:
        self.application_name = f"memind-{name}"
        self._pool = asyncpg.create_pool(
            connect=Connector(settings.database_url).connect,
            min_size=0,
            max_size=size,
            init=_prepare_for_cached_plans if settings.statement_cache_size else None,
            reset=_nothing_to_reset,
            statement_cache_size=settings.statement_cache_size,
            server_settings={"application_name": self.application_name},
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
        except asyncpg.InsufficientPrivilegeError as error:
            advice = (
                "the user needs the CREATE right on the database, and must own the schema memind_orchestrator"
            )
            raise Refusal("unavailable", f"PostgreSQL: {error}; {advice}") from error
        except _POOLER_ERRORS as error:
            raise Refusal(
                "unavailable", f"PostgreSQL: a prepared statement was lost; {POOLER_ADVICE}"
            ) from error
        except _OUTAGES as error:
            raise Refusal("unavailable", f"PostgreSQL: {error}") from error

    @asynccontextmanager
    async def transaction(
        self, seconds: float = DEADLINE_SECONDS, *, durable: bool = True, repeatable_read: bool = False
    ) -> AsyncIterator[Connection]:
        """Run the block in a transaction.

        With `durable=False` the commit does not wait for the disk, which suits data that can be derived again.
        """
        isolation = "repeatable read" if repeatable_read else "read committed"
        begin = _BEGIN.format(isolation=isolation, name=self.application_name)
        async with self.connection(seconds) as db:
            await db.execute(begin if durable else f"{begin}; set local synchronous_commit = off")
            try:
                yield db
            except Refusal:
                await db.execute("rollback")
                raise
            await db.execute("commit")


async def _prepare_for_cached_plans(db: "asyncpg.Connection[Any]") -> None:
    await db.execute(_FOR_CACHED_PLANS)


async def _nothing_to_reset(db: object) -> None:
    pass


def _terminate(db: Connection) -> None:
    """Close the socket. A cancellation or a rollback would wait for a server that may be frozen."""
    try:
        db.terminate()
    except asyncpg.InterfaceError:
        return  # the server closed it first, and the pool has taken it back
