"""Serves the feed of public events, as pages and as server-sent events. Both read the log itself."""

import asyncio
import re
from collections.abc import Collection
from contextlib import suppress

from aiohttp import web
from msgspec.structs import replace

from memind_orchestrator.api.access import require_role
from memind_orchestrator.api.changes import LOG_HEAD, ChangePoller, read_log_head
from memind_orchestrator.api.parameters import query_of
from memind_orchestrator.api.queries.events import event_id, public_event
from memind_orchestrator.api.sse import SseConnection, SseConnections, resume_cursor
from memind_orchestrator.store import event_feed, reading
from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection
from memind_schemas import reads
from memind_schemas.codec import decode_parameters
from memind_schemas.erasure import Erased
from memind_schemas.errors import Refusal
from memind_schemas.event_feed import KINDS, WAIT_SECONDS, FeedPage, FollowEvents, ListEvents
from memind_schemas.pages import MAX_PAGE_SIZE

POLL_SECONDS = 0.05
MAX_POSITIONS_PER_PAGE = 50_000
"""Bounds the time of a request whose filters match little."""

_START = "0"
_CURSOR = re.compile(r"([0-9]{1,18})(?::([0-9a-f]{32}))?")


class EventFeed:
    """Answers requests for a page of the feed, and for its stream."""

    def __init__(self, database: Database, connections: SseConnections) -> None:
        self._database = database
        self._connections = connections
        self.changes = ChangePoller(database, read_log_head, POLL_SECONDS)

    async def page(self, query: ListEvents, _context: object = None) -> FeedPage:
        if not query.wait:
            return await self._read(query)
        with self.changes.watch(LOG_HEAD) as changed:
            page = await self._read(query)
            deadline = asyncio.get_running_loop().time() + WAIT_SECONDS
            with suppress(TimeoutError):
                while not (page.events or page.more):
                    async with asyncio.timeout_at(deadline):
                        await changed.wait()
                    changed.clear()
                    page = await self._read(replace(query, after=page.cursor))
        return page

    async def follow(self, request: web.Request) -> web.StreamResponse:
        require_role(request, reads.LIST_EVENTS.role)
        asked = decode_parameters(query_of(request), FollowEvents)
        after = resume_cursor(request, asked.after)
        query = ListEvents(after, asked.kinds, asked.types, MAX_PAGE_SIZE)
        first = await self.page(query)  # before the stream opens, so that a refusal has its HTTP status

        async def relay(connection: SseConnection) -> None:
            page = first
            while True:
                for event in page.events:
                    await connection.send("event", event, _cursor(event.position, event.event_id))
                await connection.send("cursor", {"more": page.more}, page.cursor)
                page = await self.page(replace(query, after=page.cursor, wait=True))

        return await self._connections.serve(request, relay)

    async def _read(self, query: ListEvents) -> FeedPage:
        kinds = _parse_list("kinds", query.kinds, KINDS) or set(KINDS)
        types = _parse_list("types", query.types, {name for kind in kinds for name in KINDS[kind]})
        async with self._database.connection() as db:
            after, head = await _position_of(db, query.after or _START), await reading.head_position(db)
            positions = range(after + 1, min(head, after + MAX_POSITIONS_PER_PAGE) + 1)
            rows, last = await event_feed.page(
                db, positions, kinds, types and {*types, Erased.TYPE}, query.limit
            )
            last_id = await _event_id_at(db, last)
        events = [public_event(row, row["stream"]) for row in rows]
        return FeedPage(events, _cursor(last, last_id) if last_id else _START, more=last < head)


def _cursor(position: int, id_of_event: str) -> str:
    """A cursor holds the id of the event at its position, so that it can be refused if the log has gone back."""
    return f"{position}:{id_of_event}"


async def _position_of(db: Connection, cursor: str) -> int:
    """The position in a cursor, or a bare position, once it is known to be in this log."""
    if not (parts := _CURSOR.fullmatch(cursor.strip())):
        raise Refusal("invalid_request", "after: give a cursor from this feed, or a position")
    position, given_id = int(parts[1]), parts[2]
    if position == 0:
        return 0
    logged_id = await _event_id_at(db, position)
    if logged_id is None or given_id not in (None, logged_id):
        raise Refusal(
            "cursor_expired",
            "after: this log has no such event; if it was restored, empty your read model and start from 0",
        )
    return position


async def _event_id_at(db: Connection, position: int) -> str | None:
    row_hash = await reading.hash_at(db, position)
    return row_hash and event_id(bytes.fromhex(row_hash))


def _parse_list(field: str, text: str | None, known: Collection[str]) -> set[str] | None:
    if text is None:
        return None
    names = {name.strip().lower() for name in text.split(",")}
    if not names.issubset(known):
        raise Refusal("invalid_request", f"{field}: each must be one of {', '.join(sorted(known))}")
    return names
