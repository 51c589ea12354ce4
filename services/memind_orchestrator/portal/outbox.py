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
from memind_orchestrator.runtime.retry import RETRY_SECONDS
from memind_schemas.codec import encode
from memind_schemas.commands import RECORD_PORTAL_EVENT
from memind_schemas.errors import Refusal
from memind_schemas.portal import PortalEvent
from memind_schemas.subjects import INGEST_SUBJECT

BATCH = 64


class Outbox:
    """A bounded queue of Portal's events, which are sent until they are acknowledged.

    `add` and `next_serial` may be called from any thread. Readiness sees an unsent serial as a gap.

    JetStream acknowledges a message before it is on disk, so a power cut can lose it. That too leaves a gap, if a
    later serial reaches the log. So a process's last event is kept until the engine itself has confirmed it.
    """

    def __init__(self, client: Client, capacity: int, *, jetstream: bool) -> None:
        self._client = client
        self._jetstream = jetstream
        self._loop = asyncio.get_running_loop()
        self._boot_id = uuid.uuid4().hex
        self._lock = threading.Lock()
        self._serial = 0
        # When full, it drops the oldest event, so the first event that is delivered reveals the gap.
        self._waiting: deque[bytes] = deque(maxlen=capacity)
        self._sending: list[bytes] = []
        self._unconfirmed: list[bytes] = []
        """The last event that only JetStream has acknowledged."""
        self._idle = True
        self._has_events = asyncio.Event()
        self._drained = asyncio.Event()
        self._warning = DedupedWarning("events are kept for later")

    def unsent(self) -> list[bytes]:
        with self._lock:
            return [*self._sending, *self._waiting] or self._unconfirmed

    def next_serial(self) -> int:
        with self._lock:
            self._serial += 1
            return self._serial

    def add(self, kind: type[PortalEvent], **fields: Any) -> None:
        serial = self.next_serial()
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
            self._loop.call_soon_threadsafe(self._has_events.set)

    async def run(self) -> None:
        while True:
            await self._has_events.wait()
            self._has_events.clear()
            while batch := self._take_batch():
                await self._deliver(batch, jetstream=self._jetstream)
                self._unconfirmed = batch[-1:] if self._jetstream else []
            self._drained.set()

    async def flush(self) -> None:
        """Wait until every event has been sent, and the engine has confirmed the last."""
        while not self._idle:
            self._drained.clear()
            await self._drained.wait()
        await self.record(self._unconfirmed)
        self._unconfirmed = []

    async def record(self, bodies: list[bytes]) -> None:
        """Send events straight to the engine, which answers after its commit."""
        await self._deliver(bodies, jetstream=False)

    async def _deliver(self, bodies: list[bytes], *, jetstream: bool) -> None:
        """Send events, retrying until all have arrived. The orchestrator ignores duplicates."""
        while bodies:
            # Send the first alone, so that during an outage only one request is tried at a time.
            if not await self._try_send(bodies[0], jetstream):
                await asyncio.sleep(RETRY_SECONDS)
                continue
            arrived = await asyncio.gather(*(self._try_send(body, jetstream) for body in bodies[1:]))
            bodies = [body for body, there in zip(bodies[1:], arrived, strict=True) if not there]

    def _take_batch(self) -> list[bytes]:
        with self._lock:
            self._sending = [self._waiting.popleft() for _ in range(min(BATCH, len(self._waiting)))]
            self._idle = not self._sending
            return self._sending

    async def _try_send(self, body: bytes, jetstream: bool) -> bool:
        try:
            await self._publish(body, jetstream)
        except Refusal as refusal:
            self._warning.log(refusal)
            return refusal.code in ("invalid_request", "idempotency_conflict")  # recorded; do not retry
        self._warning.clear()
        return True

    async def _publish(self, body: bytes, jetstream: bool) -> None:
        if not jetstream:
            await self._client.send_json(RECORD_PORTAL_EVENT, body)
            return
        try:
            await (await self._client.nats.jetstream(self._client.timeout)).publish(INGEST_SUBJECT, body)
        except OUTAGES as error:
            raise unavailable(error) from None
