"""Serves the projection streams as server-sent events, by relaying the Python client's subscription."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import web

from memind_orchestrator.api.access import require_role
from memind_orchestrator.api.parameters import query_of
from memind_orchestrator.api.sse import SseConnection, SseConnections, resume_cursor
from memind_orchestrator.client import Client
from memind_orchestrator.client.subscription import CursorExpired
from memind_orchestrator.settings import ApiSettings
from memind_schemas import feeds
from memind_schemas.codec import decode_parameters, decode_reply
from memind_schemas.commands import ReplyT
from memind_schemas.errors import Refusal
from memind_schemas.reads import QueryT, Read
from memind_schemas.sse import StreamQuery

Answer = Callable[[Read[Any, Any], Any], Awaitable[bytes]]

_BROKER_SECONDS = 2.0


class InProcessClient(Client):
    """A client inside the api. It subscribes over NATS, and calls the query handlers directly for reads."""

    def __init__(self, settings: ApiSettings, answer: Answer) -> None:
        super().__init__(
            token=settings.of("admin"), nats_url=settings.nats_url, role="admin", timeout=_BROKER_SECONDS
        )
        self._answer = answer

    async def read(self, read: Read[QueryT, ReplyT], query: QueryT, wait_seconds: float = 0) -> ReplyT:
        return decode_reply(await self._answer(read, query), read.reply)


class FeedRoutes:
    """Serves each feed as a stream."""

    def __init__(
        self,
        client: Client,
        connections: SseConnections,
    ) -> None:
        self._client = client
        self._connections = connections

    async def follow(self, feed: feeds.Feed[Any], request: web.Request) -> web.StreamResponse:
        require_role(request, feed.single.role)
        query = decode_parameters(query_of(request), StreamQuery)
        if not feed.key_field and query.key not in (None, feeds.CURRENT):
            raise Refusal("invalid_request", f'key: the {feed.name} stream has only "{feeds.CURRENT}"')
        cursor = resume_cursor(request, query.cursor)
        updates = self._client.subscribe(feed, query.key, cursor=cursor, from_current=query.current)

        async def relay(connection: SseConnection) -> None:
            await connection.send("cursor", {}, updates.cursor)
            with _refuse_expired_cursor():
                async for update in updates:
                    await connection.send("update", update, updates.cursor)

        async def keepalive(connection: SseConnection) -> None:
            await connection.send("cursor", {}, updates.cursor)

        with _refuse_expired_cursor():
            async with updates:
                return await self._connections.serve(request, relay, keepalive)


@contextmanager
def _refuse_expired_cursor() -> Iterator[None]:
    try:
        yield
    except CursorExpired as cause:
        raise Refusal("cursor_expired", f"{cause}; start again with ?current=true and no cursor") from None
