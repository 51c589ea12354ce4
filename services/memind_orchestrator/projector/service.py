"""The projector process: waits for the lease, then folds and publishes until it loses the lease."""

import asyncio
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any
from uuid import uuid4

from nats.aio.msg import Msg

from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.probes import HealthResponder, publisher_of
from memind_orchestrator.projector import folding, rebuilding
from memind_orchestrator.projector.publisher import Publisher
from memind_orchestrator.projector.reporter import REPORTERS, Reporter
from memind_orchestrator.runtime.process import background, log, unless_stopped, wait_for_event
from memind_orchestrator.runtime.retry import RETRY_SECONDS, retry_forever
from memind_orchestrator.settings import ProjectorSettings
from memind_orchestrator.store import checkpoints
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.migrate import migrate
from memind_orchestrator.store.writing import LEASE
from memind_projections.projection import Projection, PublishedProjection
from memind_schemas.errors import Refusal

POLL_SECONDS = 1.0
"""Wake-ups can be lost, so the log is also polled."""

LARGE_BATCH_EVENTS = 200
LARGE_BATCH_PAUSE_SECONDS = 0.2
"""A projection that prefers large batches pauses this long after one, so that the next is large too."""


async def serve(settings: ProjectorSettings, projection: Projection, stop: asyncio.Event) -> None:
    core = ReconnectingConnection(settings, internal.CORE_USER)
    streams = ReconnectingConnection(settings, internal.STREAMS_USER)
    async with (
        Database(settings, f"projector-{projection.name}", size=3) as database,
        background(core.run(), streams.run()),
    ):
        projector = Projector(settings, projection, database, core, streams)
        await unless_stopped(stop, projector.run())
        await projector.step_down()


class Projector:
    """Runs one projection. Several processes may run the same one, and the holder of the lease does the work."""

    def __init__(
        self,
        settings: ProjectorSettings,
        projection: Projection,
        database: Database,
        core: ReconnectingConnection,
        streams: ReconnectingConnection,
    ) -> None:
        self._projection = projection
        self._database = database
        self._core = core
        self._holder = uuid4()
        self._publishers: list[Publisher | Reporter[Any]] = [
            reporter(settings, database, core, streams) for reporter in REPORTERS.get(projection.name, ())
        ]
        if isinstance(projection, PublishedProjection):
            health = HealthResponder(core, publisher_of(projection.name))
            self._publishers.append(Publisher(settings, database, streams, projection, self._holder, health))
        self._woken = asyncio.Event()

    async def run(self) -> None:
        await retry_forever("migration", partial(migrate, self._database))
        while True:
            if await retry_forever("lease", self._acquire_lease):
                await self._lead()
            await asyncio.sleep(RETRY_SECONDS)

    async def step_down(self) -> None:
        with suppress(Refusal):
            async with self._database.connection(seconds=1) as db:
                await checkpoints.release_lease(db, self._projection.name, self._holder)

    async def _acquire_lease(self) -> bool:
        async with self._database.connection() as db:
            return await checkpoints.acquire_lease(db, self._projection.name, self._holder)

    async def _lead(self) -> None:
        log.info("projector_leading")
        async with AsyncExitStack() as stack:
            for kind in self._projection.kinds:
                await stack.enter_async_context(self._core.listening(internal.wake_subject(kind), self._wake))
            health = await stack.enter_async_context(HealthResponder(self._core, self._projection.name))
            await stack.enter_async_context(
                background(retry_forever("folding", partial(self._fold_and_publish, health)))
            )
            while await retry_forever("lease", self._acquire_lease):  # noqa: ASYNC110 - a lease is renewed by the clock
                await asyncio.sleep(LEASE.total_seconds() / 4)
        log.warning("projector_replaced")

    async def _wake(self, message: Msg) -> None:
        self._woken.set()

    async def _fold_and_publish(self, health: HealthResponder) -> None:
        async with self._database.connection() as db:
            await checkpoints.evict_predecessor(db, self._database.application_name)
        await rebuilding.prepare(self._database, self._projection)
        async with background(*(publisher.run() for publisher in self._publishers)):
            await self._fold_forever(health)

    async def _fold_forever(self, health: HealthResponder) -> None:
        while True:
            self._woken.clear()
            position, head, folded = await folding.fold_next(self._database, self._projection)
            await self._core.send(internal.checkpoint_subject(self._projection.name), b"%d" % position)
            if folded:
                for publisher in self._publishers:
                    publisher.changed.set()
            health.report(caught_up=position >= head)
            if position >= head:
                if self._projection.prefers_large_batches and folded >= LARGE_BATCH_EVENTS:
                    await asyncio.sleep(LARGE_BATCH_PAUSE_SECONDS)
                await wait_for_event(self._woken, POLL_SECONDS)
