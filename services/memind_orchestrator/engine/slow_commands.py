"""Runs slow commands outside the writer's loop. Their events are still appended by the writer."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from memind_orchestrator.engine.backlog import INTERNAL_ERROR, QueuedCommand
from memind_orchestrator.runtime.process import log
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal

CAPACITY = 256
MAX_BYTES = 16 * 2**20
CONCURRENCY = 4

SlowCommandHandler = Callable[[Any, str], Awaitable[bytes]]
"""Takes a request and its actor, and returns the encoded reply."""


class SlowCommandPool:
    """A bounded queue of slow commands, of which `CONCURRENCY` run at a time."""

    def __init__(self, handlers: Mapping[type, SlowCommandHandler]) -> None:
        self._handlers = handlers
        self._queue: asyncio.Queue[QueuedCommand] = asyncio.Queue(CAPACITY)
        self._bytes = 0

    async def divert(self, commands: list[QueuedCommand]) -> list[QueuedCommand]:
        """Queue the slow commands here, and return the others for the writer."""
        ordinary = []
        for command in commands:
            if type(command.request) not in self._handlers:
                ordinary.append(command)
            elif self._queue.full() or self._bytes >= MAX_BYTES:
                busy = Refusal(
                    "overloaded", "too many plan or purge commands are waiting; send it again shortly"
                )
                await command.send_reply(encode(busy.failure))
            else:
                self._queue.put_nowait(command)
                self._bytes += command.size
        return ordinary

    async def run(self) -> None:
        async with asyncio.TaskGroup() as runners:
            for _ in range(CONCURRENCY):
                runners.create_task(self._run_queued())

    async def _run_queued(self) -> None:
        while command := await self._queue.get():
            self._bytes -= command.size
            try:
                reply = await self._handlers[type(command.request)](command.request, command.actor)
            except Refusal as refusal:
                reply = encode(refusal.failure)
            except Exception:
                log.exception("command_failed", command=type(command.request).__name__)
                reply = INTERNAL_ERROR
            await command.send_reply(reply)
