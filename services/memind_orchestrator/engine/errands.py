"""Slow preparation for a command, done beside the writer's loop. What it yields joins the backlog."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from memind_orchestrator.engine.backlog import Backlog, Pending
from memind_orchestrator.engine.batch import BUG
from memind_orchestrator.process import log
from memind_schemas.base import Request
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal

CAPACITY = 64

Preparers = Mapping[type, Callable[[Any], Awaitable[Request]]]


class Errands:
    def __init__(self, backlog: Backlog, preparers: Preparers) -> None:
        self._backlog = backlog
        self._preparers = preparers
        self._waiting: asyncio.Queue[Pending] = asyncio.Queue(CAPACITY)

    async def divert(self, commands: list[Pending]) -> list[Pending]:
        """Take the commands that need preparing, and return the rest."""
        ready = []
        for pending in commands:
            if type(pending.request) not in self._preparers:
                ready.append(pending)
            elif self._waiting.full():
                busy = Refusal("overloaded", "too many such commands are waiting; send it again shortly")
                await pending.answer(encode(busy.failure))
            else:
                self._waiting.put_nowait(pending)
        return ready

    async def run(self) -> None:
        while pending := await self._waiting.get():
            try:
                prepared = await self._preparers[type(pending.request)](pending.request)
            except Refusal as refusal:
                await pending.answer(encode(refusal.failure))
            except Exception:
                log.exception("command_failed", command=type(pending.request).__name__)
                await pending.answer(BUG)
            else:
                await self._backlog.add_when_there_is_room(pending._replace(request=prepared))
