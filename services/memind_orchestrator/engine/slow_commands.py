"""Slow commands, done beside the writer's loop. Whatever they change still goes through the backlog."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from memind_orchestrator.engine.backlog import QueuedCommand
from memind_orchestrator.engine.batch import INTERNAL_ERROR
from memind_orchestrator.runtime.process import log
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal

CAPACITY = 256
MAX_BYTES = 16 * 2**20
CONCURRENCY = 4

SlowCommandHandler = Callable[[Any, str], Awaitable[bytes]]
"""From a request and its actor to the reply."""


class SlowCommandPool:
    def __init__(self, errands: Mapping[type, SlowCommandHandler]) -> None:
        self._errands = errands
        self._waiting: asyncio.Queue[QueuedCommand] = asyncio.Queue(CAPACITY)
        self._bytes = 0

    async def divert(self, commands: list[QueuedCommand]) -> list[QueuedCommand]:
        """Take the commands that are errands, and return the rest."""
        ready = []
        for pending in commands:
            if type(pending.request) not in self._errands:
                ready.append(pending)
            elif self._waiting.full() or self._bytes >= MAX_BYTES:
                busy = Refusal("overloaded", "too many such commands are waiting; send it again shortly")
                await pending.answer(encode(busy.failure))
            else:
                self._waiting.put_nowait(pending)
                self._bytes += pending.size
        return ready

    async def run(self) -> None:
        async with asyncio.TaskGroup() as runners:
            for _ in range(CONCURRENCY):
                runners.create_task(self._run_one_by_one())

    async def _run_one_by_one(self) -> None:
        while pending := await self._waiting.get():
            self._bytes -= pending.size
            try:
                reply = await self._errands[type(pending.request)](pending.request, pending.actor)
            except Refusal as refusal:
                reply = encode(refusal.failure)
            except Exception:
                log.exception("command_failed", command=type(pending.request).__name__)
                reply = INTERNAL_ERROR
            await pending.answer(reply)
