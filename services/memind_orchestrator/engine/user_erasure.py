"""Erases a user, a bounded part in each call. What is left is always read from the log, so any call can be repeated."""

from uuid import uuid4

from msgspec.structs import astuple

from memind_domain import user_erasure
from memind_domain.handlers.users import FinishErasure, StartErasure
from memind_domain.log.stream import Stream
from memind_domain.user_erasure import Erasure
from memind_orchestrator.engine.loader import StreamLoader
from memind_orchestrator.engine.retention import Eraser
from memind_orchestrator.engine.routing_history import RoutingHistory
from memind_orchestrator.store import reading, users
from memind_orchestrator.store.users import UserRun
from memind_schemas.audit import Anchor
from memind_schemas.base import Record, Request
from memind_schemas.codec import decode_reply, encode
from memind_schemas.errors import Refusal
from memind_schemas.runs import CancelRun
from memind_schemas.users import EraseUser, ErasureReceipt, UserData, UserErasure

RUNS_PER_CALL = 200
_SHOWN_OPEN_RUNS = 100


class UserEraser:
    """Answers `user.erase`, off the writer's loop."""

    def __init__(self, loader: StreamLoader, eraser: Eraser, routing_history: RoutingHistory) -> None:
        self._loader = loader
        self._database = loader.database
        self._eraser = eraser
        self._routing_history = routing_history

    async def erase(self, request: EraseUser, actor: str) -> bytes:
        return encode(await self._erase(request, actor))

    async def _erase(self, request: EraseUser, actor: str) -> UserErasure:
        user_id, erasure_id = request.user_id, request.erasure_id or str(uuid4())
        if user_id == "*":
            raise Refusal("invalid_request", "userId: name one user; in the gates, * stands for all")
        runs = await users.runs(self._database, user_id)
        if not request.apply:
            found = await self._count(user_id, runs)
            return UserErasure(found, len(runs), _open_ids(runs), self._loader.committed_position())

        erasure = await self._load(erasure_id)
        if erasure is None:
            await self._submit(StartErasure(erasure_id, await self._count(user_id, runs)), actor)
        elif erasure.state.is_finished and any(astuple(await self._count(user_id, runs))):
            raise Refusal("idempotency_conflict", "erasureId: this erasure has finished; begin a new one")

        runs = await self._erase_some(user_id, runs, actor)
        rest_is_erased = False  # all but the open runs, which may be slow to end
        if all(each.is_open for each in runs):
            rest_is_erased = await self._routing_history.remove_user(user_id, actor)
        if rest_is_erased and not runs:
            await self._submit(FinishErasure(erasure_id), actor)

        erasure = await self._load(erasure_id)
        assert erasure is not None
        return UserErasure(
            erasure.state.found,
            len(runs),
            _open_ids(runs),
            self._loader.committed_position(),
            erasure_id,
            is_waiting=rest_is_erased and bool(runs),
            receipt=await self._receipt(erasure) if erasure.state.is_finished else None,
        )

    async def _erase_some(self, user_id: str, runs: list[UserRun], actor: str) -> list[UserRun]:
        """Cancel the open runs, erase some of those that have ended, and return the runs that are left."""
        for each in runs:
            if each.is_open:
                await self._submit(CancelRun(each.run_id), actor)
        ended = [each.run_id for each in runs if not each.is_open]
        await self._eraser.erase_runs(ended[:RUNS_PER_CALL], "user_erased", actor)
        return await users.runs(self._database, user_id)

    async def _count(self, user_id: str, runs: list[UserRun]) -> UserData:
        return users.count(
            len(runs), [each.version async for each in users.listings(self._database, user_id)]
        )

    async def _submit(self, request: Request, actor: str) -> None:
        async with self._loader.session() as session:
            decode_reply(await session.submit(request, actor, ()), Record)

    async def _load(self, erasure_id: str) -> Stream[Erasure] | None:
        name = user_erasure.KIND.stream_of(erasure_id)
        async with self._loader.session() as session:
            await session.load([name])
            return session.streams[name]

    async def _receipt(self, erasure: Stream[Erasure]) -> ErasureReceipt:
        async with self._database.connection() as db:
            row_hash = await reading.hash_at(db, erasure.position)
        assert row_hash is not None
        anchor = Anchor(erasure.position, row_hash)
        return ErasureReceipt(
            erasure.key, erasure.state.found, erasure.created_at, erasure.updated_at, anchor
        )


def _open_ids(runs: list[UserRun]) -> list[str]:
    return [each.run_id for each in runs if each.is_open][:_SHOWN_OPEN_RUNS]
