"""Decides plan commands in a thread, and has the writer record the events only if nothing has moved since."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from msgspec.structs import asdict, replace

from memind_domain.deciders import authoring
from memind_domain.deciders.plans import Outcome, RecordDecided
from memind_domain.desk import Desk
from memind_domain.fold import fold_all
from memind_domain.plan import catalogue, state
from memind_domain.plan.freeze.draft import Checks
from memind_domain.stream import Stream
from memind_domain.turn import NotRecalled
from memind_orchestrator import process
from memind_orchestrator.engine.backlog import Backlog
from memind_orchestrator.engine.errands import Errand
from memind_orchestrator.engine.writer import Writer
from memind_orchestrator.steps.cells import Cells
from memind_orchestrator.store import reading
from memind_orchestrator.store.database import Database
from memind_schemas.base import Record, Request
from memind_schemas.codec import decode_reply, encode
from memind_schemas.errors import Refusal
from memind_schemas.plan.replies import PlanSnapshot

_ATTEMPTS = 3

# Each further thread would take another share of the interpreter from the writer.
_THREAD = ThreadPoolExecutor(1, "clerk")


class Clerk:
    def __init__(self, database: Database, backlog: Backlog, writer: Writer, cells: Cells) -> None:
        self._database = database
        self._backlog = backlog
        self._writer = writer
        self._cells = cells
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def errands(self) -> dict[type, Errand]:
        return dict.fromkeys(authoring.AT_A_DESK, self._serve)

    @cached_property
    def _checks(self) -> Checks:
        """An engine that never sees a plan loads none of their libraries."""
        from memind_orchestrator.steps.checks import freeze_checks

        return freeze_checks(self._cells)

    async def _serve(self, request: Request, actor: str) -> bytes:
        subject = (
            state.stream_of(plan_id) if (plan_id := getattr(request, "plan_id", "")) else catalogue.STREAM
        )
        async with self._locks.setdefault(subject, asyncio.Lock()):
            for _ in range(_ATTEMPTS):
                desk, reply = await self._decide(request, actor, subject)
                if desk.changed is None:
                    return encode(replace(reply, position=desk.position))
                decided = RecordDecided(desk.changed, desk.events, desk.rests_on)
                outcome = decode_reply(await self._backlog.ask(decided, actor), Outcome)
                if outcome.recorded:
                    plan = asdict(outcome.plan) if outcome.plan and isinstance(reply, PlanSnapshot) else {}
                    return encode(replace(reply, **plan | {"position": outcome.position}))
        raise Refusal("overloaded", "the plan kept changing while this was decided; send it again")

    async def _decide(self, request: Request, actor: str, subject: str) -> tuple[Desk, Record]:
        committed, through = self._writer.position, getattr(request, "through", None)
        position = committed if through is None else min(through, committed)
        streams: dict[str, Stream[Any] | None] = {}

        def attempt(rows: list[Any]) -> tuple[Desk, Record]:
            streams.update(fold_all(reading.decode(rows)))
            desk = Desk(streams, position, actor, process.now(), self._checks)
            return desk, authoring.decide(request, desk)

        names = {subject, catalogue.STREAM}
        while True:
            async with self._database.connection() as db:
                rows = await reading.history_rows(db, names, position, private=True)
            streams.update(dict.fromkeys(names))
            try:
                return await asyncio.get_running_loop().run_in_executor(_THREAD, attempt, rows)
            except NotRecalled as missing:
                names = set(missing.names)
