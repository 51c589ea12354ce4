"""Detects that the log has lost its latest events. docs/recovery.md says which case each check covers.

The engine that detects it records that in the database, which also fences the leader. The next takeover then stops
execution before it decides anything else.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from memind_domain.handlers.restore import RecordRestore
from memind_orchestrator.broker import marks
from memind_orchestrator.broker.connection import outages_as_refusals
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.runtime.process import log
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.store import lineage, writing
from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection
from memind_schemas.errors import Refusal
from memind_schemas.restore import HeadMark

MARK_SECONDS = 0.1
"""How often the leader copies a new head to JetStream."""

_TAKEOVER_WAIT_SECONDS = 1.0
"""How long a takeover waits for JetStream's mark. After that, the leader checks it once JetStream answers."""


class RestoreDetector:
    """Checks the log against the database's own row, this process's memory, and the mark in JetStream."""

    def __init__(self, database: Database, broker: ReconnectingConnection) -> None:
        self._database = database
        self._broker = broker
        self._seen: HeadMark | None = None

    def remember(self, head: writing.Head) -> None:
        """Note a head that this engine has committed, after `begin_epoch`."""
        assert self._seen
        if head.position != self._seen.position:
            self._seen = HeadMark(self._seen.lineage_id, head.position, head.hash)

    @asynccontextmanager
    async def watching(self, db: Connection) -> AsyncIterator[None]:
        """As a standby: check the head that was seen last, and note the present one if the block succeeds.

        The block must commit a write. That waits until a synchronous replica has the head too.
        """
        head = (await lineage.current(db)).head
        await self._check(db, self._seen)
        yield
        self._seen = head

    async def begin_epoch(self) -> RecordRestore | None:
        """Run every check, and return the command that records the log's last restore, if it had one.

        Raises `Fenced` if that restore has only now been found.
        """
        stored = None
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(_TAKEOVER_WAIT_SECONDS):
                stored = await self._stored_mark()
        async with self._database.connection() as db:
            if await self._check(db, self._seen, stored):
                raise writing.Fenced
            found = await lineage.current(db)
        self._seen = found.head
        return RecordRestore(found.head.lineage_id, found.cause, found.last_event_at) if found.cause else None

    async def keep_mark(self) -> None:
        """As the leader: keep JetStream's mark at the log's head. A mark is checked before it is overwritten."""
        while True:
            await retry_forever("log_mark", self._keep_mark_on_one_connection)

    async def _keep_mark_on_one_connection(self) -> None:
        connection = await self._broker.connected()
        stored = await self._stored_mark()
        async with self._database.connection() as db:
            await self._check(db, stored)
        while connection is await self._broker.connected():  # a broker that restarts may have lost the mark
            if (seen := self._seen) and seen != stored:
                with outages_as_refusals():
                    await marks.write(connection, seen)
                stored = seen
            await asyncio.sleep(MARK_SECONDS)

    async def _stored_mark(self) -> HeadMark | None:
        with outages_as_refusals():
            return await marks.read(await self._broker.connected(), self._broker.settings)

    async def _check(self, db: Connection, *seen: HeadMark | None) -> bool:
        went_back = await lineage.check_for_copy(db)
        for mark in filter(None, seen):
            went_back |= await lineage.check_mark(db, mark)
        if went_back:
            log.error("log_went_back", remedy="execution is stopped; see `memind-orchestrator doubts`")
        return went_back
