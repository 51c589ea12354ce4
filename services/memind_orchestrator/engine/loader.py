"""Loads streams from the log: every open stream at takeover, and closed ones when a command needs them."""

import time
from collections.abc import Awaitable, Callable, Collection
from itertools import groupby
from operator import itemgetter
from typing import Any

from memind_domain.handlers.engine_state import EngineState
from memind_domain.log.fold import fold_all
from memind_domain.log.stream import Stream
from memind_domain.routing.gates import RATE_WINDOW
from memind_orchestrator.runtime import process
from memind_orchestrator.runtime.process import log
from memind_orchestrator.store import liveness, reading
from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection
from memind_schemas.errors import SetupError

_STREAMS_AT_ONCE = 5000


async def load_state(
    database: Database, engine: EngineState, renew_lease: Callable[[], Awaitable[object]]
) -> None:
    """Fill an empty `EngineState`. The leader's lease is renewed between chunks, since loading may outlast it."""
    async with database.connection() as db:
        names = await liveness.open_streams(db)
        engine.update_workers(await liveness.workers(db), process.now())
        for admitted_at in await liveness.admissions_since(db, process.now() - RATE_WINDOW):
            engine.admissions.add_admission(admitted_at)
    streams: dict[str, Stream[Any] | None] = {}
    for start in range(0, len(names), _STREAMS_AT_ONCE):
        async with database.connection() as db:
            chunk = names[start : start + _STREAMS_AT_ONCE]
            streams |= await load_streams(db, chunk, engine.position)
        await renew_lease()
        if unreadable := set(chunk) - streams.keys():
            # Continuing without it could reopen a gate, or start a second agent in a workspace.
            raise SetupError(f"the open stream {min(unreadable)!r} cannot be read; run `audit verify`")
    clock = time.monotonic()
    for name, stream in sorted(streams.items(), key=lambda pair: pair[1].position if pair[1] else 0):
        if stream:
            engine.put_stream(name, stream, clock)
    engine.recheck_jobs()


async def load_streams(db: Connection, names: Collection[str], through: int) -> dict[str, Stream[Any] | None]:
    """Fold the named streams from one query. A stream without events is None.

    A stream that cannot be folded is left out, so that only the commands that need it fail.
    """
    streams: dict[str, Stream[Any] | None] = dict.fromkeys(names)
    if names:
        rows = await reading.history_rows(db, names, through, private=True)
        for name, history in groupby(rows, itemgetter("stream")):
            try:
                streams.update(fold_all(reading.decode(history)))
            except Exception:
                del streams[name]
                log.exception("stream_unreadable", stream=name)
    return streams
