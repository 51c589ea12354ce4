"""Decides plan commands in a thread, and has the writer record the events only if nothing has moved since."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from msgspec.structs import asdict, replace

from memind_domain.handlers import authoring
from memind_domain.handlers.optimistic import OptimisticUnitOfWork
from memind_domain.handlers.plans import AppendIfUnchanged, AppendResult
from memind_domain.handlers.unit_of_work import StreamsNotLoaded
from memind_domain.log.fold import fold_all
from memind_domain.log.stream import Stream
from memind_domain.plan import catalogue, state
from memind_domain.plan.freeze.draft import LibraryChecks
from memind_orchestrator.engine.backlog import Backlog
from memind_orchestrator.engine.slow_commands import SlowCommandHandler
from memind_orchestrator.engine.writer import Writer
from memind_orchestrator.runtime import process
from memind_orchestrator.store import reading
from memind_orchestrator.store.database import Database
from memind_schemas.base import Record, Request
from memind_schemas.codec import decode_reply, encode
from memind_schemas.errors import Refusal
from memind_schemas.plan.cells import Cells
from memind_schemas.plan.replies import PlanSnapshot

_ATTEMPTS = 3

# Each further thread would take another share of the interpreter from the writer.
_THREAD = ThreadPoolExecutor(1, "clerk")


class PlanCommandExecutor:
    def __init__(self, database: Database, backlog: Backlog, writer: Writer, cells: Cells) -> None:
        self._database = database
        self._backlog = backlog
        self._writer = writer
        self._cells = cells
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def errands(self) -> dict[type, SlowCommandHandler]:
        return dict.fromkeys(authoring.OPTIMISTIC_HANDLERS, self._serve)

    @cached_property
    def _checks(self) -> LibraryChecks:
        """An engine that never sees a plan loads none of their libraries."""
        from memind_orchestrator.evaluators.checks import freeze_checks

        return freeze_checks(self._cells)

    async def _serve(self, request: Request, actor: str) -> bytes:
        subject = (
            state.stream_of(plan_id) if (plan_id := getattr(request, "plan_id", "")) else catalogue.STREAM
        )
        async with self._locks.setdefault(subject, asyncio.Lock()):
            for _ in range(_ATTEMPTS):
                uow, reply = await self._decide(request, actor, subject)
                if uow.changed is None:
                    return encode(replace(reply, position=uow.position))
                decided = AppendIfUnchanged(uow.changed, uow.events, uow.read_sequences)
                outcome = decode_reply(await self._backlog.submit(decided, actor), AppendResult)
                if outcome.recorded:
                    plan = asdict(outcome.plan) if outcome.plan and isinstance(reply, PlanSnapshot) else {}
                    return encode(replace(reply, **plan | {"position": outcome.position}))
        raise Refusal("overloaded", "the plan kept changing while this was decided; send it again")

    async def _decide(
        self, request: Request, actor: str, subject: str
    ) -> tuple[OptimisticUnitOfWork, Record]:
        committed, through = self._writer.position, getattr(request, "through", None)
        position = committed if through is None else min(through, committed)
        streams: dict[str, Stream[Any] | None] = {}

        def attempt(rows: list[Any]) -> tuple[OptimisticUnitOfWork, Record]:
            streams.update(fold_all(reading.decode(rows)))
            uow = OptimisticUnitOfWork(streams, position, actor, process.now(), self._checks)
            return uow, authoring.handle(request, uow)

        names = {subject, catalogue.STREAM}
        while True:
            async with self._database.connection() as db:
                rows = await reading.history_rows(db, names, position, private=True)
            streams.update(dict.fromkeys(names))
            try:
                return await asyncio.get_running_loop().run_in_executor(_THREAD, attempt, rows)
            except StreamsNotLoaded as missing:
                names = set(missing.stream_names)
