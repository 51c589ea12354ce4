"""Group commit: decide a batch in order against memory, append it in one statement, then answer."""

from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from operator import itemgetter

from memind_domain import chain, routing
from memind_domain.deciders import DECIDERS
from memind_domain.fold import fold_all
from memind_domain.world import Turn, World
from memind_orchestrator import process
from memind_orchestrator.engine.backlog import Pending
from memind_orchestrator.process import log
from memind_orchestrator.store import reading, writing
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.rows import Row, seal
from memind_projections.projection import Connection
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal

_BUG = encode(
    Refusal("internal_error", "the command failed, and changed nothing; see the engine's log").failure
)
IN_DOUBT = encode(Refusal("unavailable", "the command may not have been committed; send it again").failure)


class Writer:
    """One epoch's memory of the log. After any error from `commit` it is stale, and must be dropped."""

    def __init__(self, database: Database, head: writing.Head) -> None:
        self._database = database
        self._head = head
        self._world = World(head.position)

    async def load(self) -> None:
        async with self._database.connection() as db:
            rows = await reading.history_rows(db, [routing.STREAM], self._head.position, private=True)
        self._world.streams.update(fold_all(reading.decode(rows)))

    async def commit(self, batch: Sequence[Pending]) -> list[Row]:
        rows: list[Row] = []
        replies = [IN_DOUBT] * len(batch)
        try:
            async with self._database.connection() as db:
                await self._recall(db, batch)
                now = process.now()
                decided = [self._decide(pending, now, rows) for pending in batch]
                self._head = await writing.append(db, self._head, now, rows)
                replies = decided
        finally:
            for pending, reply in zip(batch, replies, strict=True):
                await pending.answer(reply)
        self._world.forget_closed()
        return rows

    async def _recall(self, db: Connection, batch: Sequence[Pending]) -> None:
        """Load, in one query, the streams that the batch names and memory lacks."""
        known = self._world.streams
        names = {
            name
            for pending in batch
            for name in DECIDERS[type(pending.request)].names(pending.request)
            if name not in known
        }
        if not names:
            return
        rows = await reading.history_rows(db, names, self._head.position, private=True)
        known.update(dict.fromkeys(names))
        for name, history in groupby(rows, itemgetter("stream")):
            try:
                known.update(fold_all(reading.decode(history)))
            except Exception:
                del known[name]  # so that only the commands that name it fail
                log.exception("stream_unreadable", stream=name)

    def _decide(self, pending: Pending, now: datetime, rows: list[Row]) -> bytes:
        """Add one command's rows to `rows` and return its reply. Whatever goes wrong, it fails alone."""
        turn = Turn(self._world, now)
        try:
            reply = encode(DECIDERS[type(pending.request)].decide(pending.request, turn))
            previous = rows[-1].hash if rows else self._head.hash
            sealed = seal(turn.events, pending.actor, chain.epoch_ms(now), previous)
        except Refusal as refusal:
            return encode(refusal.failure)
        except Exception:
            log.exception("command_failed", command=type(pending.request).__name__)
            return _BUG
        rows += sealed
        self._world.absorb(turn)
        return reply
