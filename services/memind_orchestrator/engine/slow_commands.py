"""Runs slow commands outside the writer's loop. Their events are still appended by the writer."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from memind_orchestrator.engine.backlog import INTERNAL_ERROR, QueuedCommand
from memind_orchestrator.runtime.process import log
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal

CAPACITY = 256
MAX_BYTES = 8 * 2**20
"""Both limits apply to each actor separately, so that no actor can use up another's."""

CONCURRENCY = 4

RESEND_SECONDS = 1.5
"""An identical command that arrives this much later counts as a retry, whose first sender has given up."""

SlowCommandHandler = Callable[[Any, str], Awaitable[bytes]]
"""Takes a request and its actor, and returns the encoded reply."""

Work = Callable[[], Awaitable[bytes]]
"""Produces one command's encoded reply."""

_BUSY = encode(
    Refusal("overloaded", "too many of your slow commands are waiting; send it again shortly").failure
)


@dataclass(eq=False)
class _Waiting:
    command: QueuedCommand
    work: Work
    since: float

    def is_retried_by(self, command: QueuedCommand) -> bool:
        return (
            time.monotonic() - self.since >= RESEND_SECONDS
            and self.command.actor == command.actor
            and self.command.request == command.request
        )

    async def reply_to(self, retry: QueuedCommand) -> None:
        """Give the retry this command's reply. The earlier copy is refused, in case its caller still waits."""
        earlier, self.command, self.since = self.command, retry, time.monotonic()
        await earlier.send_reply(_BUSY)


class SlowCommandPool:
    """A bounded queue of slow commands for each actor. The actors take turns, and `CONCURRENCY` run at a time."""

    def __init__(self, handlers: Mapping[type, SlowCommandHandler]) -> None:
        self._handlers = handlers
        self._queues: dict[str, deque[_Waiting]] = {}
        """By actor, in the order of their turns."""
        self._waiting = asyncio.Semaphore(0)
        self._running: list[_Waiting] = []

    async def divert(self, commands: list[QueuedCommand]) -> list[QueuedCommand]:
        """Queue the commands that are always slow here, and return the others for the writer.

        A retry of one that is running gets its reply. Starting again could outlast each of the caller's attempts.
        """
        ordinary = []
        for command in commands:
            if not (handler := self._handlers.get(type(command.request))):
                ordinary.append(command)
            elif running := next((each for each in self._running if each.is_retried_by(command)), None):
                await running.reply_to(command)
            else:
                await self.add(command, partial(handler, command.request, command.actor))
        return ordinary

    async def add(self, command: QueuedCommand, work: Work) -> None:
        """Queue the work that answers a command, or refuse the command as `overloaded`.

        A retry takes the place of its earlier copy. Otherwise a long queue would answer only callers that are gone.
        """
        queue = self._queues.setdefault(command.actor, deque())
        if earlier := next((each for each in queue if each.is_retried_by(command)), None):
            earlier.work = work
            await earlier.reply_to(command)
        elif len(queue) >= CAPACITY or sum(each.command.size for each in queue) >= MAX_BYTES:
            await command.send_reply(_BUSY)
        else:
            queue.append(_Waiting(command, work, time.monotonic()))
            self._waiting.release()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as runners:
            for _ in range(CONCURRENCY):
                runners.create_task(self._run_queued())

    async def _run_queued(self) -> None:
        while await self._waiting.acquire():
            self._running.append(waiting := self._take())
            reply = await _reply_of(waiting)
            self._running.remove(waiting)
            await waiting.command.send_reply(reply)

    def _take(self) -> _Waiting:
        actor = next(iter(self._queues))
        queue = self._queues.pop(actor)
        if len(queue) > 1:
            self._queues[actor] = queue
        return queue.popleft()


async def _reply_of(waiting: _Waiting) -> bytes:
    try:
        return await waiting.work()
    except Refusal as refusal:
        return encode(refusal.failure)
    except Exception:
        log.exception("command_failed", command=type(waiting.command.request).__name__)
        return INTERNAL_ERROR
