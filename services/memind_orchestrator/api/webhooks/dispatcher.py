"""Queues messages from the log and runs a sender for each endpoint, in the one api process that has the lease."""

import asyncio
from contextlib import suppress
from uuid import uuid4

from nats.aio.msg import Msg

from memind_domain.webhooks import registry
from memind_domain.webhooks.registry import Registry
from memind_orchestrator.api.webhooks.readiness import record_changes
from memind_orchestrator.api.webhooks.sender import Sender
from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.runtime.process import background, log, wait_for_event
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.settings import ApiSettings
from memind_orchestrator.store import checkpoints, reading, webhooks
from memind_orchestrator.store.database import Database
from memind_schemas.errors import Refusal

SCAN_SECONDS = 0.5
"""How often the log is scanned and the lease is renewed, while there are endpoints."""

IDLE_SECONDS = 10.0
"""While there are no endpoints, the registry is read this often, in case a wake-up was lost."""

_LEASE = "webhooks"


class Dispatcher:
    """Competes for the lease, and delivers while it holds it.

    The lease only avoids duplicates. Two holders at once would send a message twice, but lose none.
    """

    def __init__(self, settings: ApiSettings, database: Database, broker: ReconnectingConnection) -> None:
        self._settings = settings
        self._database = database
        self._broker = broker
        self._holder = uuid4()
        self._registry = Registry()
        self._registry_changed = asyncio.Event()

    async def run(self) -> None:
        if not self._settings.deliver_webhooks:
            return
        async with self._broker.listening(internal.wake_subject(registry.KIND.name), self._wake):
            while True:
                self._registry_changed.clear()
                await retry_forever("webhooks", self._read_registry)
                if not self._registry.endpoints:
                    await wait_for_event(self._registry_changed, IDLE_SECONDS)
                elif await retry_forever("webhooks", self._acquire_lease):
                    await self._lead()
                else:
                    await asyncio.sleep(SCAN_SECONDS)

    async def step_down(self) -> None:
        if self._registry.endpoints:
            with suppress(Refusal):
                async with self._database.connection(seconds=1) as db:
                    await checkpoints.release_lease(db, _LEASE, self._holder)

    async def _wake(self, message: Msg) -> None:
        self._registry_changed.set()

    async def _acquire_lease(self) -> bool:
        async with self._database.connection() as db:
            return await checkpoints.acquire_lease(db, _LEASE, self._holder)

    async def _read_registry(self) -> int:
        """Read the registry as of the log's head, and return the head's position."""
        async with self._database.connection() as db:
            head = await reading.head_position(db)
            state = await webhooks.read_registry(db, head)
            if state != self._registry:
                await webhooks.forget_removed(db, state)
        self._registry = state
        return head

    async def _lead(self) -> None:
        """Deliver until the lease is lost or no endpoint is left."""
        log.info("webhooks_leading")
        settings, broker = self._settings, self._broker
        # A pool of its own, so that a burst of messages takes no connection from the api's reads.
        async with (
            Database(settings, "webhooks", size=2) as database,
            background(record_changes(settings, database, broker, self._wants_readiness)),
        ):
            await self._dispatch(database)

    def _wants_readiness(self) -> bool:
        return any("readiness.changed" in each.events for each in self._registry.endpoints)

    async def _dispatch(self, database: Database) -> None:
        running: dict[int, tuple[Sender, asyncio.Task[None]]] = {}
        async with asyncio.TaskGroup() as group:
            while await retry_forever("webhooks", self._acquire_lease) and self._registry.endpoints:
                with_messages, caught_up = await retry_forever("webhooks", self._enqueue)
                endpoints = {each.number: each for each in self._registry.endpoints}
                for number in running.keys() - endpoints.keys():
                    running.pop(number)[1].cancel()
                for number in endpoints.keys() - running.keys():
                    sender = Sender(database, endpoints[number])
                    running[number] = sender, group.create_task(sender.run())
                for number in with_messages:
                    running[number][0].woken.set()
                if caught_up:
                    await asyncio.sleep(SCAN_SECONDS)
            for _, task in running.values():
                task.cancel()

    async def _enqueue(self) -> tuple[set[int], bool]:
        head = await self._read_registry()
        if not self._registry.endpoints:
            return set(), True
        async with self._database.connection() as db:
            return await webhooks.enqueue(db, self._registry.endpoints, head)
