"""Runs the commands that author plans, under optimistic concurrency."""

import asyncio
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary

from msgspec.structs import asdict, replace

from memind_domain import routing
from memind_domain.handlers import authoring
from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.optimistic import OptimisticUnitOfWork
from memind_domain.handlers.plans import AppendIfUnchanged, AppendResult
from memind_domain.handlers.unit_of_work import StreamsNotLoaded
from memind_domain.plan import catalogue, state
from memind_domain.plan.freeze.draft import LibraryChecks
from memind_domain.routing.gate_status import plan_adapters, plan_workspaces
from memind_orchestrator.engine.loader import LoadSession, StreamLoader
from memind_orchestrator.engine.slow_commands import SlowCommandHandler
from memind_orchestrator.runtime import process
from memind_schemas.base import Record, Request
from memind_schemas.codec import decode_reply, encode
from memind_schemas.errors import Refusal
from memind_schemas.plan.cells import Cells
from memind_schemas.plan.replies import PlanOptions, PlanSnapshot
from memind_schemas.plan.requests import GetPlanOptions

_MAX_TRIES = 3
_MAX_LISTED = 1000

_COMPILING_SECONDS = 1.0
"""A command that needs longer is refused. What it compiled is cached, so its retry gets further."""

# Not the loader's thread, so that a slow validation delays no other kind of command.
_THREAD = ThreadPoolExecutor(1, "plan-commands")


def _listed(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names))[:_MAX_LISTED])


async def _listed_in_thread(names: Iterable[str]) -> tuple[str, ...]:
    return await asyncio.get_running_loop().run_in_executor(_THREAD, _listed, names)


class PlanCommandExecutor:
    """Decides a plan command in a thread, against streams read from the log, because validation is slow.

    The writer appends the events only if those streams have not changed since. Otherwise the command is decided
    again. Commands for the same plan run one at a time, so that they do not conflict with each other.
    """

    def __init__(
        self, loader: StreamLoader, engine: EngineState, cells: Cells, models: tuple[str, ...]
    ) -> None:
        self._loader = loader
        self._engine = engine
        self._cells = cells
        self._models = models
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def handlers(self) -> dict[type, SlowCommandHandler]:
        return dict.fromkeys(authoring.OPTIMISTIC_HANDLERS, self._execute) | {GetPlanOptions: self._options}

    async def _options(self, request: Request, actor: str) -> bytes:
        gates = routing.state_of(self._engine.open.get(routing.STREAM)).gates
        workers, now = list(self._engine.workers), process.now()
        options = PlanOptions(
            tenants=_listed(gates.allowed_tenants),
            workspaces=_listed(gates.allowed_workspaces),
            served_workspaces=await _listed_in_thread(plan_workspaces(gates, workers, now)),
            executors=await _listed_in_thread(plan_adapters(gates, workers, now)),
            models=_listed(self._models),
            cells=_listed(self._cells.enabled),
            jexl_transforms=_listed(self._cells.jexl_transforms),
            position=self._loader.committed_position(),
        )
        return encode(options)

    def _checks(self) -> LibraryChecks:
        """Imported on first use, so that an engine without plans does not load the libraries for them."""
        from memind_orchestrator.evaluators.checks import freeze_checks

        return freeze_checks(self._cells, _COMPILING_SECONDS, self._models)

    async def _execute(self, request: Request, actor: str) -> bytes:
        plan_id = getattr(request, "plan_id", "")
        stream_name = state.stream_of(plan_id) if plan_id else catalogue.STREAM
        async with self._locks.setdefault(stream_name, asyncio.Lock()), self._loader.session() as session:
            for _ in range(_MAX_TRIES):
                uow, reply = await self._decide(request, actor, stream_name, session)
                if uow.changed is None:
                    return encode(replace(reply, position=uow.position))
                append = AppendIfUnchanged(uow.changed, uow.events, uow.read_sequences)
                result = decode_reply(await session.submit(append, actor, uow.read_sequences), AppendResult)
                if result.recorded:
                    plan = asdict(result.plan) if result.plan and isinstance(reply, PlanSnapshot) else {}
                    return encode(replace(reply, **plan | {"position": result.position}))
        raise Refusal(
            "overloaded", "the plan kept changing while this command was being decided; send it again"
        )

    async def _decide(
        self, request: Request, actor: str, stream_name: str, session: LoadSession
    ) -> tuple[OptimisticUnitOfWork, Record]:
        """Run the handler on the log as of one position, and again each time that it needs more streams."""
        committed, through = self._loader.committed_position(), getattr(request, "through", None)
        position = committed if through is None else min(through, committed)
        session.streams.clear()
        names = {stream_name, catalogue.STREAM}
        while True:
            await session.load(names, position)
            uow = OptimisticUnitOfWork(
                session.streams, position, actor, process.now(), self._checks(), self._engine.review_policy
            )
            try:
                return uow, await asyncio.get_running_loop().run_in_executor(
                    _THREAD, authoring.handle, request, uow
                )
            except StreamsNotLoaded as missing:
                names = set(missing.stream_names)
