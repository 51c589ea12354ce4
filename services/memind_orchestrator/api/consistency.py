"""Strong consistency: a read waits until its read model includes every event recorded before the request."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from nats.aio.msg import Msg

from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.store import checkpoints
from memind_orchestrator.store.database import Database
from memind_projections.projection import Projection
from memind_schemas.errors import Refusal
from memind_schemas.pages import Consistency

SUBJECT = internal.checkpoint_subject("*")
_POLL_SECONDS = 0.1


class ProjectionWaiter:
    """Waits for a read model to reach a position, using the projector's progress messages and polling."""

    def __init__(self, database: Database, broker: ReconnectingConnection, timeout: float) -> None:
        self._database = database
        self._broker = broker
        self._timeout = timeout
        self._waiting: defaultdict[str, dict[asyncio.Future[int], int]] = defaultdict(dict)

    async def on_progress(self, message: Msg) -> None:
        position = int(message.data)
        for reached, target in self._waiting[message.subject].items():
            if position >= target and not reached.done():
                reached.set_result(position)

    async def wait_for(self, projection: Projection, consistency: Consistency) -> int:
        """Wait until the read model is as current as `consistency` requires, and return its position."""
        folded, target = await self._checkpoint(projection)
        if consistency == "eventual":
            target = 0
        deadline = asyncio.get_running_loop().time() + self._timeout
        while folded is None or folded < target:
            if asyncio.get_running_loop().time() > deadline:
                raise Refusal(
                    "projection_lagging",
                    f"the {projection.name} projector is at position {folded or 0} of {target}; "
                    "try again, or add ?consistency=eventual",
                )
            folded = (
                await self._wake_and_wait(projection, target) or (await self._checkpoint(projection)).folded
            )
        return folded

    async def _checkpoint(self, projection: Projection) -> checkpoints.Checkpoint:
        async with self._database.connection() as db:
            return await checkpoints.read(db, projection)

    async def _wake_and_wait(self, projection: Projection, target: int) -> int | None:
        """Wake the projector and return the position it reports, or None if no report comes (NATS may be down)."""
        waiting = self._waiting[internal.checkpoint_subject(projection.name)]
        reached: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        waiting[reached] = max(target, 1)
        try:
            await self._broker.send(internal.wake_subject(projection.kinds[0]))
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    return await reached
            return None
        finally:
            del waiting[reached]
