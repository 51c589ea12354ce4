"""Numbers Portal's events, and keeps each until the orchestrator has it."""

import asyncio
import threading
import time
import uuid
from collections import deque
from typing import Any

from memind_orchestrator.broker.connection import OUTAGES, unavailable
from memind_orchestrator.client import Client
from memind_orchestrator.portal.log import DedupedWarning
from memind_orchestrator.runtime.process import RETRY_SECONDS
from memind_schemas.codec import encode
from memind_schemas.commands import RECORD_PORTAL_EVENT
from memind_schemas.errors import Refusal
from memind_schemas.portal import PortalEvent
from memind_schemas.subjects import INGEST_SUBJECT

BATCH = 64


class Outbox:
    """`add` and `number` may be called from any thread. A number that never arrives shows as a gap."""

    def __init__(self, client: Client, capacity: int, *, jetstream: bool) -> None:
        self._client = client
        self._jetstream = jetstream
        self._loop = asyncio.get_running_loop()
        self._boot_id = uuid.uuid4().hex
        self._lock = threading.Lock()
        self._serial = 0
        # When it is full the oldest gives way, so the first event to get through already shows the gap.
        self._waiting: deque[bytes] = deque(maxlen=capacity)
        self._sending: list[bytes] = []
        self._idle = True
        self._wanted = asyncio.Event()
        self._emptied = asyncio.Event()
        self._trouble = DedupedWarning("events are kept for later")

    def unsent(self) -> list[bytes]:
        with self._lock:
            return [*self._sending, *self._waiting]

    def number(self) -> int:
        with self._lock:
            self._serial += 1
            return self._serial

    def add(self, kind: type[PortalEvent], **fields: Any) -> None:
        serial = self.number()
        event = kind(
            version="orchestrator-event-v1",
            event_id=f"{self._boot_id}-{serial}",
            timestamp=time.time_ns() // 1_000_000,
            boot_id=self._boot_id,
            serial=serial,
            **fields,
        )
        body = encode(event)
        with self._lock:
            self._waiting.append(body)
            was_idle, self._idle = self._idle, False
        if was_idle:
            self._loop.call_soon_threadsafe(self._wanted.set)

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            while batch := self._take():
                await self.deliver(batch)
            self._emptied.set()

    async def emptied(self) -> None:
        while not self._idle:
            self._emptied.clear()
            await self._emptied.wait()

    async def deliver(self, bodies: list[bytes]) -> None:
        """Returns once all have arrived, however long that takes. A repeat counts once."""
        while bodies:
            # One goes ahead, so that an outage costs one attempt at a time.
            if not await self._try(bodies[0]):
                await asyncio.sleep(RETRY_SECONDS)
                continue
            arrived = await asyncio.gather(*map(self._try, bodies[1:]))
            bodies = [body for body, there in zip(bodies[1:], arrived, strict=True) if not there]

    def _take(self) -> list[bytes]:
        with self._lock:
            self._sending = [self._waiting.popleft() for _ in range(min(BATCH, len(self._waiting)))]
            self._idle = not self._sending
            return self._sending

    async def _try(self, body: bytes) -> bool:
        try:
            await self._publish(body)
        except Refusal as refusal:
            self._trouble.note(refusal)
            return refusal.code in ("invalid_request", "idempotency_conflict")  # the refusal is on record
        self._trouble.clear()
        return True

    async def _publish(self, body: bytes) -> None:
        if not self._jetstream:
            await self._client.send_json(RECORD_PORTAL_EVENT, body)
            return
        try:
            await (await self._client.nats.jetstream(self._client.timeout)).publish(INGEST_SUBJECT, body)
        except OUTAGES as error:
            raise unavailable(error) from None
