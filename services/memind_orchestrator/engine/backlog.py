"""The commands that wait for the writer, bounded in number and in bytes."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from memind_orchestrator.runtime.process import wait_for_event
from memind_schemas.base import Request
from memind_schemas.errors import Refusal
from memind_schemas.workers import Heartbeat

MAX_BYTES = 16 * 2**20
BATCH_COMMANDS = 512
BATCH_BYTES = 2 * 2**20
SPLIT_FROM = 32

SendReply = Callable[[bytes], Awaitable[None]]


async def discard_reply(reply: bytes) -> None:
    """The answer to a command whose sender asked for none."""


class QueuedCommand(NamedTuple):
    request: Request
    actor: str
    size: int
    answer: SendReply = discard_reply
    traceparent: str | None = None
    waits_until: float | None = None


class Backlog:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._waiting: deque[QueuedCommand] = deque()
        self._bytes = 0
        self._arrived = asyncio.Event()
        self._taken = asyncio.Event()

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, pending: QueuedCommand, *, urgent: bool = False) -> None:
        """Urgent commands have as much room again to themselves.

        A heartbeat also goes first: its worker cannot wait out a full line, and it follows from nothing.
        """
        if self._is_full(2 if urgent else 1):
            raise Refusal("overloaded", "the engine's backlog is full; send the command again shortly")
        if type(pending.request) is Heartbeat:
            self._waiting.appendleft(pending)
        else:
            self._waiting.append(pending)
        self._bytes += pending.size
        self._arrived.set()

    async def add_when_there_is_room(self, pending: QueuedCommand) -> None:
        """For work that keeps in JetStream, and so need not be turned away."""
        while self._is_full(1):
            self._taken.clear()
            await self._taken.wait()
        self.add(pending)

    async def submit(self, request: Request, actor: str) -> bytes:
        """For the engine's own commands: the reply, once it is committed."""
        answers: asyncio.Queue[bytes] = asyncio.Queue()
        await self.add_when_there_is_room(QueuedCommand(request, actor, 0, answers.put))
        return await answers.get()

    def _is_full(self, room: int) -> bool:
        return len(self._waiting) >= room * self._capacity or self._bytes >= room * MAX_BYTES

    async def take(self, patience: float) -> list[QueuedCommand]:
        """The next batch, as soon as anything waits. Empty if nothing comes within `patience` seconds."""
        most = BATCH_COMMANDS
        if not self._waiting:
            self._arrived.clear()
            await wait_for_event(self._arrived, patience)
            # Callers that were answered together come back together, and then take turns with the engine
            # at being idle. In two halves, one is at work while the other is being committed.
            most = min(most, max(SPLIT_FROM, len(self._waiting) // 2))
        batch: list[QueuedCommand] = []
        size = 0
        while self._waiting and len(batch) < most and size < BATCH_BYTES:
            batch.append(self._waiting.popleft())
            size += batch[-1].size
        self._bytes -= size
        self._taken.set()
        return batch
