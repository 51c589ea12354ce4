"""Loads streams from the log, never more than a page of bytes at a time.

The writer loads small streams itself, with `load_small_streams`. All others are folded in a thread, by a
`LoadSession`, and handed to the writer with the command that needs them.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar

from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.handler import DeferredReply
from memind_domain.log.fold import fold
from memind_domain.log.stream import Stream
from memind_domain.routing.fleet import WorkerRegistry
from memind_domain.routing.gates import RATE_WINDOW
from memind_orchestrator.engine.backlog import INTERNAL_ERROR, Backlog, Preloaded, Streams
from memind_orchestrator.runtime import process
from memind_orchestrator.runtime.process import log
from memind_orchestrator.store import liveness, reading
from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection
from memind_schemas.base import Request
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal, SetupError

T = TypeVar("T")

_STREAMS_AT_ONCE = 500
_MAX_SUBMISSIONS = 8

# One thread only: each additional one would compete with the writer for the GIL.
_THREAD = ThreadPoolExecutor(1, "loader")


class UnreadableStream(Refusal):
    """A stream's events cannot be decoded or folded."""

    def __init__(self, name: str) -> None:
        super().__init__("internal_error", "the command failed, and changed nothing; see the engine's log")
        self.stream_name = name


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREAD, work, *arguments)


async def load_state(
    database: Database, engine: EngineState, renew_lease: Callable[[], Awaitable[object]]
) -> None:
    """Fill an empty `EngineState`. The leader's lease is renewed after each page, since loading may outlast it."""
    async with database.connection() as db:
        names = await liveness.open_streams(db)
        engine.workers = WorkerRegistry(await liveness.healthy_workers(db, process.now()))
        engine.portals.load(await liveness.portal_processes(db))
        for admitted_at in await liveness.admissions_since(db, process.now() - RATE_WINDOW):
            engine.admissions.add_admission(admitted_at)
    try:
        streams = await _PagedReader(database, True, lambda _: renew_lease()).read(names, engine.position)
    except UnreadableStream as error:
        # Continuing without it could reopen a gate, or start a second agent in a workspace.
        raise SetupError(
            f"the open stream {error.stream_name!r} cannot be read; run `audit verify`"
        ) from None
    clock = time.monotonic()
    for name, stream in sorted(streams.items(), key=lambda pair: pair[1].position if pair[1] else 0):
        if stream:
            engine.put_stream(name, stream, clock)
    engine.recheck_jobs()


async def load_small_streams(db: Connection, names: Collection[str], through: int) -> Streams:
    """Fold as many of the named streams as fit in one page. A stream without events is None.

    The others are left out, as is one that cannot be folded, so that only the commands that need it fail.
    """
    streams: Streams = dict.fromkeys(names)
    if names:
        for name, rows in _by_stream(await reading.small_histories(db, names, through, private=True)):
            del streams[name]
            if rows[0]["body"] is not None:
                try:
                    streams[name] = _fold(name, None, rows)
                except UnreadableStream:
                    continue
    return streams


class _PagedReader:
    """Folds streams of any length in the thread. It holds one page of rows at a time."""

    def __init__(
        self, database: Database, private: bool, on_page: Callable[[int], Awaitable[object]]
    ) -> None:
        self._database = database
        self._private = private
        self._on_page = on_page
        """Called with each page's size in bytes, before the page is folded."""

    async def read(self, names: Collection[str], through: int) -> Streams:
        streams: Streams = dict.fromkeys(names)
        unread = list(streams)
        while chunk := unread[-_STREAMS_AT_ONCE:]:
            del unread[-_STREAMS_AT_ONCE:]
            async with self._database.connection() as db:
                page = await reading.small_histories(db, chunk, through, private=self._private)
            if whole := [row for row in page if row["body"] is not None]:
                await self._on_page(sum(row["size"] for row in whole))
                streams.update(await in_thread(_fold_each, whole))
            for row in page:
                if row["body"] is None and row["small"]:
                    unread.append(row["stream"])  # it did not fit in this page
                elif row["body"] is None:
                    streams[row["stream"]] = await self._read_large(row["stream"], through)
        return streams

    async def _read_large(self, name: str, through: int) -> Stream[Any] | None:
        stream = None
        while True:
            after = stream.sequence if stream else 0
            async with self._database.connection() as db:
                rows = await reading.history_page(db, name, after, through, private=self._private)
            if not rows:
                return stream
            await self._on_page(sum(row["size"] for row in rows))
            erased_meanwhile = after and rows[0]["body"] is None
            stream = None if erased_meanwhile else await in_thread(_fold, name, stream, rows)


class StreamLoader:
    """Opens load sessions. Only one at a time may hold more than a page, which bounds their total memory."""

    def __init__(
        self, database: Database, backlog: Backlog, engine: EngineState, committed_position: Callable[[], int]
    ) -> None:
        self.database = database
        self.backlog = backlog
        self.open_streams = engine.open
        self.committed_position = committed_position
        self.large_session = asyncio.Lock()

    @asynccontextmanager
    async def session(self, *, private: bool = True) -> AsyncIterator["LoadSession"]:
        async with AsyncExitStack() as held:
            session = LoadSession(self, held, private)
            held.callback(session.streams.clear)
            yield session


class LoadSession:
    """The streams that one slow command has loaded off the writer's loop."""

    def __init__(self, loader: StreamLoader, held: AsyncExitStack, private: bool) -> None:
        self._loader = loader
        self._held = held
        self._private = private
        self._bytes = 0
        self.streams: Streams = {}

    async def load(self, names: Collection[str], through: int | None = None) -> None:
        """Add streams as of a position, which defaults to the last commit."""
        through = self._loader.committed_position() if through is None else through
        unread = []
        for name in names:
            self.streams.pop(name, None)
            # Reuse the writer's copy of the stream, unless it has changed since that position.
            if (stream := self._loader.open_streams.get(name)) and stream.position <= through:
                self.streams[name] = stream
            else:
                unread.append(name)
        reader = _PagedReader(self._loader.database, self._private, self._count)
        self.streams.update(await reader.read(unread, through))

    async def submit(
        self, request: Request, actor: str, names: Iterable[str], traceparent: str | None = None
    ) -> bytes:
        """Have the writer decide a command with these streams. Any that it lacks, or finds outdated, are loaded."""
        wanted = set(names)
        for _ in range(_MAX_SUBMISSIONS):
            preloaded = Preloaded({name: self.streams[name] for name in wanted}, set())
            reply = await self._loader.backlog.submit(request, actor, preloaded, traceparent)
            if preloaded.deferred:
                return await self.build(preloaded.deferred)
            if not preloaded.missing:
                return reply
            wanted |= preloaded.missing
            preloaded.streams.clear()
            await self.load(preloaded.missing)
        raise Refusal("overloaded", "what this command needs kept changing while it was read; send it again")

    async def build(self, reply: DeferredReply) -> bytes:
        await self.load(reply.stream_names)
        return build_reply(reply, self.streams)

    async def _count(self, size: int) -> None:
        before, self._bytes = self._bytes, self._bytes + size
        if before <= reading.LOAD_BYTES < self._bytes:
            await self._held.enter_async_context(self._loader.large_session)


def build_reply(reply: DeferredReply, streams: Streams) -> bytes:
    try:
        return encode(reply.build({name: stream for name in reply.stream_names if (stream := streams[name])}))
    except Exception:
        log.exception("reply_failed")
        return INTERNAL_ERROR


def _by_stream(rows: Iterable[Any]) -> Iterable[tuple[str, list[Any]]]:
    return ((name, list(history)) for name, history in groupby(rows, itemgetter("stream")))


def _fold_each(rows: Iterable[Any]) -> Streams:
    return {name: _fold(name, None, history) for name, history in _by_stream(rows)}


def _fold(name: str, stream: Stream[Any] | None, rows: Iterable[Any]) -> Stream[Any] | None:
    try:
        for recorded in reading.decode(rows):
            stream = fold(stream, recorded)
    except Exception:
        log.exception("stream_unreadable", stream=name)
        raise UnreadableStream(name) from None
    return stream
