"""Rolls routing back, and removes a user from its past. The engine keeps only the version in force in memory."""

import asyncio

from memind_domain import routing, user_erasure
from memind_domain.handlers.routing import ReinstateRouting, UnlistUser
from memind_domain.handlers.users import ReplacePrivateBody
from memind_orchestrator.broker import streams
from memind_orchestrator.broker.connection import outages_as_refusals
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.engine.loader import StreamLoader
from memind_orchestrator.store import checkpoints, reading, users
from memind_schemas import feeds
from memind_schemas.base import Record
from memind_schemas.codec import decode_reply, decoder
from memind_schemas.errors import Refusal
from memind_schemas.routing import RollBackRouting, RoutingSnapshot
from memind_schemas.subjects import PROJECTION_STREAM, projection_subject

VERSIONS_PER_CALL = 16

_PUBLISH_SECONDS = 2.0
_POLL_SECONDS = 0.02


class RoutingHistory:
    """The slow commands that read earlier versions of routing from the log."""

    def __init__(self, loader: StreamLoader, jetstream: ReconnectingConnection) -> None:
        self._loader = loader
        self._database = loader.database
        self._jetstream = jetstream
        self._lock = asyncio.Lock()
        """Without it, a rollback or a second erasure could write back a list that it read before an erasure."""

    async def roll_back(self, request: RollBackRouting, actor: str) -> bytes:
        async with self._lock:
            async with self._database.connection() as db:
                through = await reading.routing_position(db, request.to_version)
            async with self._loader.session() as session:
                await session.load([routing.STREAM], through)
                earlier = routing.state_of(session.streams[routing.STREAM])
            return await self._loader.backlog.submit(ReinstateRouting(request, earlier), actor)

    async def remove_user(self, user_id: str, actor: str) -> bool:
        """Remove a user from the versions in force, then from the projection stream, then from the log.

        Returns False if more is left than one call does. The log comes last, because it tells a repeat what is left.
        """
        if not await anext(users.listings(self._database, user_id), None):
            return True
        # Once without the lock, so that a rollback does not wait for a projector or a broker that is down.
        await self._unlist(user_id, actor)
        async with self._lock:
            unlisted_at, replaced = await self._unlist(user_id, actor), 0
            await self._remove_from_stream(user_id, unlisted_at)
            async for listing in users.listings(self._database, user_id):
                if replaced == VERSIONS_PER_CALL or listing.version.position > unlisted_at:
                    return False
                await replace_listing(self._loader, listing, user_id, actor)
                replaced += 1
        return True

    async def _unlist(self, user_id: str, actor: str) -> int:
        """Return the position of a state of routing that does not list the user, once that is published."""
        reply = await self._loader.backlog.submit(UnlistUser(user_id), actor)
        position = decode_reply(reply, RoutingSnapshot).position
        deadline = asyncio.get_running_loop().time() + _PUBLISH_SECONDS
        while asyncio.get_running_loop().time() < deadline:
            async with self._database.connection() as db:
                if (await checkpoints.published(db, feeds.ROUTING.name)).position >= position:
                    return position
            await asyncio.sleep(_POLL_SECONDS)
        raise Refusal(
            "projection_lagging", "the routing projector has not published routing without the user yet"
        )

    async def _remove_from_stream(self, user_id: str, before: int) -> None:
        subject = projection_subject(feeds.ROUTING.name, feeds.CURRENT)
        if not self._jetstream.is_up:
            raise Refusal("unavailable", "NATS: not connected")
        connection = await self._jetstream.connected()
        with outages_as_refusals():
            async for message in streams.on_subject(connection, PROJECTION_STREAM, subject):
                update = decoder(feeds.Update[RoutingSnapshot]).decode(message.data or b"")
                if message.seq and update.position < before and user_id in update.state.user_allowlist:
                    await connection.jetstream().delete_msg(PROJECTION_STREAM, message.seq)


async def replace_listing(loader: StreamLoader, listing: users.Listing, user_id: str, actor: str) -> None:
    """Replace one version's allowlist in the log with the same list less the user."""
    position = listing.version.position
    request = ReplacePrivateBody(position, user_erasure.without_user(listing.allowlist, user_id))
    name = user_erasure.REPLACEMENT_KIND.stream_of(str(position))
    async with loader.session(private=False) as session:
        await session.load([name])
        decode_reply(await session.submit(request, actor, [name]), Record)
