"""The queue of commands between intake and the writer."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from memind_domain.handlers.handler import DeferredReply
from memind_domain.log.stream import Stream
from memind_orchestrator.runtime.process import wait_for_event
from memind_schemas.base import Request
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.routing import StopExecution
from memind_schemas.workers import Heartbeat

MAX_BYTES = 16 * 2**20
BATCH_COMMANDS = 512
BATCH_BYTES = 2 * 2**20
MIN_SPLIT_BATCH = 32

OUTCOME_UNKNOWN = encode(
    Refusal("unavailable", "the command may not have been committed; send it again").failure
)
INTERNAL_ERROR = encode(
    Refusal("internal_error", "the command failed, and changed nothing; see the engine's log").failure
)

SendReply = Callable[[bytes], Awaitable[None]]
Streams = dict[str, Stream[Any] | None]
"""Streams by name. None means that the stream is known not to exist."""


async def discard_reply(reply: bytes) -> None:
    """The `SendReply` of a command whose sender wants no reply."""


@dataclass
class Preloaded:
    """Streams that were loaded off the writer's loop, for one command."""

    streams: Streams
    missing: set[str]
    """Further streams that the writer needed but could not load. If there are any, the reply is empty."""
    deferred: DeferredReply | None = None
    """The writer leaves a deferred reply here, for the sender to build, and replies with nothing."""


class QueuedCommand(NamedTuple):
    """A decoded command, with its actor, its size in memory and the way to reply to it."""

    request: Request
    actor: str
    size: int
    send_reply: SendReply = discard_reply
    traceparent: str | None = None
    poll_deadline: float | None = None
    """When its long poll ends, on the monotonic clock. Set when it is first parked."""
    preloaded: Preloaded | None = None


class Backlog:
    """A first-in, first-out queue of commands, bounded in number and in bytes.

    An emergency stop skips the queue, and gets a batch of its own.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._commands: deque[QueuedCommand] = deque()
        self._stops: deque[QueuedCommand] = deque()
        self._took_stops = False
        self._bytes = 0
        self._arrived = asyncio.Event()
        self._taken = asyncio.Event()

    def __len__(self) -> int:
        return len(self._commands) + len(self._stops)

    def add(self, command: QueuedCommand, *, urgent: bool = False) -> None:
        """Queue a command, or refuse it as `overloaded`. The limits are doubled for urgent commands.

        A heartbeat goes to the front: its leases could expire behind a full queue, and it depends on no earlier
        command.
        """
        if type(command.request) is StopExecution and len(self._stops) < self._capacity:
            self._stops.append(command)
        elif self._is_full(2 if urgent else 1):
            raise Refusal("overloaded", "the engine's backlog is full; send the command again shortly")
        elif type(command.request) is Heartbeat:
            self._commands.appendleft(command)
        else:
            self._commands.append(command)
        self._bytes += command.size
        self._arrived.set()

    def put_back(self, commands: list[QueuedCommand]) -> None:
        """Return the commands that did not fit in a batch to the front, in their order, behind any heartbeats."""
        if not commands:
            return
        heartbeats = []
        while self._commands and type(self._commands[0].request) is Heartbeat:
            heartbeats.append(self._commands.popleft())
        self._commands.extendleft(reversed(heartbeats + commands))
        self._bytes += sum(command.size for command in commands)

    async def add_when_there_is_room(self, command: QueuedCommand) -> None:
        """Wait for room instead of refusing. For the engine's own commands, and events that JetStream holds."""
        while self._is_full(1):
            self._taken.clear()
            await self._taken.wait()
        self.add(command)

    async def submit(
        self, request: Request, actor: str, preloaded: Preloaded | None = None, traceparent: str | None = None
    ) -> bytes:
        """Queue one of the engine's own commands, and return its reply once it is committed."""
        replies: asyncio.Queue[bytes] = asyncio.Queue()
        # It needs no room: its sender waits for the reply, and there are only a few such senders.
        self._commands.append(QueuedCommand(request, actor, 0, replies.put, traceparent, None, preloaded))
        self._arrived.set()
        return await replies.get()

    def _is_full(self, factor: int) -> bool:
        return len(self._commands) >= factor * self._capacity or self._bytes >= factor * MAX_BYTES

    async def take(self, timeout: float) -> list[QueuedCommand]:
        """Return the next batch as soon as any command is queued, or an empty one after `timeout` seconds."""
        limit = BATCH_COMMANDS
        if not self:
            self._arrived.clear()
            await wait_for_event(self._arrived, timeout)
            # Split a burst in two, so that the first half's clients work while the second half commits.
            # Otherwise they would all be answered together, and the engine would idle until they sent again.
            limit = min(limit, max(MIN_SPLIT_BATCH, len(self._commands) // 2))
        # Never twice in a row, so that repeated stops cannot starve the other commands.
        self._took_stops = bool(self._stops) and not (self._took_stops and self._commands)
        queue = self._stops if self._took_stops else self._commands
        batch: list[QueuedCommand] = []
        size = 0
        while queue and len(batch) < limit and size < BATCH_BYTES:
            batch.append(queue.popleft())
            size += batch[-1].size
        self._bytes -= size
        self._taken.set()
        return batch
