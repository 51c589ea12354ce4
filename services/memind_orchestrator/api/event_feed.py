"""Serves the feed of public events, as pages and as server-sent events. Both read the log itself."""

import asyncio
import re
from collections.abc import Collection
from contextlib import suppress

from aiohttp import web
from msgspec.structs import replace

from memind_orchestrator.api.access import TOKEN_DIGEST, Authenticator
from memind_orchestrator.api.credentials import Credentials
from memind_orchestrator.api.queries.events import event_id, public_event
from memind_orchestrator.api.sse import SseConnection, SseConnections
from memind_orchestrator.store import event_feed, reading
from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection
from memind_schemas import reads
from memind_schemas.codec import decode_parameters
from memind_schemas.erasure import Erased
from memind_schemas.errors import Refusal
from memind_schemas.event_feed import KINDS, WAIT_SECONDS, FeedPage, FollowEvents, ListEvents
from memind_schemas.pages import MAX_PAGE_SIZE
from memind_schemas.roles import Caller
from memind_schemas.stored import EVENT_TYPES

POLL_SECONDS = 0.05
MAX_POSITIONS_PER_PAGE = 50_000
"""Bounds the time of a request whose filters match little."""

_CURSOR = re.compile(r"([0-9]{1,18})(?::([0-9a-f]{32}))?")
_TYPES = frozenset(name for name, _ in EVENT_TYPES)


class EventFeed:
    """Reads pages of the feed. One query watches the log's head for all the readers that wait."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[asyncio.Event, int] = {}

    async def page(self, query: ListEvents, _context: object = None) -> FeedPage:
        page, position = await self._read(query)
        with suppress(TimeoutError):
            deadline = asyncio.get_running_loop().time() + WAIT_SECONDS
            while query.wait and not (page.events or page.more):
                async with asyncio.timeout_at(deadline):
                    await self._until_head_leaves(position)
                page, position = await self._read(replace(query, after=page.cursor))
        return page

    async def poll_forever(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            head = None
            if self._waiting:
                with suppress(Refusal):  # every reader is woken, and its own read reports the outage
                    async with self._database.connection() as db:
                        head = await reading.head_position(db)
            for moved, position in self._waiting.items():
                if position != head:
                    moved.set()

    async def _until_head_leaves(self, position: int) -> None:
        self._waiting[moved := asyncio.Event()] = position
        try:
            await moved.wait()
        finally:
            del self._waiting[moved]

    async def _read(self, query: ListEvents) -> tuple[FeedPage, int]:
        kinds = _parse_list("kinds", query.kinds, KINDS) or KINDS
        types = _parse_list("types", query.types, _TYPES)
        async with self._database.connection() as db:
            after, head = await _position_of(db, query.after or "0"), await reading.head_position(db)
            positions = range(after + 1, min(head, after + MAX_POSITIONS_PER_PAGE) + 1)
            rows, last = await event_feed.page(
                db, positions, kinds, types and {*types, Erased.TYPE}, query.limit
            )
            cursor = await _cursor_at(db, last) or "0"
        events = [public_event(row, row["stream"]) for row in rows]
        return FeedPage(events, cursor, more=last < head), last


class EventFeedRoute:
    """Streams the feed to a client for as long as the client's token stays valid."""

    def __init__(
        self,
        feed: EventFeed,
        authenticator: Authenticator,
        credentials: Credentials,
        connections: SseConnections,
    ) -> None:
        self._feed = feed
        self._authenticator = authenticator
        self._credentials = credentials
        self._connections = connections

    async def follow(self, request: web.Request) -> web.StreamResponse:
        caller = Caller.from_subject_token(self._authenticator.require_role(request, reads.LIST_EVENTS.role))
        check_token = self._credentials.revocation_check(caller, request[TOKEN_DIGEST])
        asked = decode_parameters(dict(request.query), FollowEvents)
        # A client reconnects with its original URL, so the header is newer than the query's cursor.
        after = request.headers.get("Last-Event-ID") or asked.after
        query = ListEvents(after, asked.kinds, asked.types, MAX_PAGE_SIZE)
        first = await self._feed.page(query)  # before the stream opens, so that a refusal has its HTTP status

        async def relay(connection: SseConnection) -> None:
            page = first
            while True:
                for event in page.events:
                    await connection.send("event", event, f"{event.position}:{event.event_id}")
                await connection.send("cursor", {"more": page.more}, page.cursor)
                page = await self._feed.page(replace(query, after=page.cursor, wait=True))

        async def keepalive(_: SseConnection) -> None:
            await check_token()  # `relay` writes often enough

        return await self._connections.serve(request, relay, keepalive)


async def _position_of(db: Connection, cursor: str) -> int:
    """A cursor also holds the id of the event at its position, so it is refused if the log has gone back."""
    if not (parts := _CURSOR.fullmatch(cursor.strip())):
        raise Refusal("invalid_request", "after: give a cursor from this feed, or a position")
    position = int(parts[1])
    if position and (found := await _cursor_at(db, position)) != parts[0] and (parts[2] or not found):
        raise Refusal(
            "cursor_expired",
            "after: this log has no such event; if it was restored, empty your read model and start from 0",
        )
    return position


async def _cursor_at(db: Connection, position: int) -> str | None:
    found = await reading.hash_at(db, position)
    return found and f"{position}:{event_id(bytes.fromhex(found))}"


def _parse_list(field: str, text: str | None, known: Collection[str]) -> set[str] | None:
    if text is None:
        return None
    names = {name.strip().lower() for name in text.split(",")}
    if not names.issubset(known):
        raise Refusal("invalid_request", f"{field}: each must be one of {', '.join(sorted(known))}")
    return names
