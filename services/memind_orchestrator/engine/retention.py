"""Erases runs, plans and evidence: on request, and periodically (the retention sweep)."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta

from msgspec.structs import replace

from memind_domain import run
from memind_domain.canary.streams import MAX_CHECKPOINT_AGE
from memind_domain.evidence.window import MIN_EVIDENCE_RETENTION
from memind_domain.handlers import HANDLERS
from memind_domain.handlers.canary import SaveCheckpoint
from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.erasure import AppendTombstones, EraseEvidence, EraseRuns, must_commit_with_next
from memind_domain.handlers.plans import AppendResult
from memind_domain.handlers.unit_of_work import ClockReading, StreamsNotLoaded, UnitOfWork
from memind_orchestrator.engine.loader import LoadSession, StreamLoader, in_thread
from memind_orchestrator.engine.slow_commands import SlowCommandHandler
from memind_orchestrator.reports import canary
from memind_orchestrator.runtime import process
from memind_orchestrator.runtime.process import log
from memind_orchestrator.store import retention
from memind_schemas.base import Record, Request
from memind_schemas.codec import decode_reply, encode
from memind_schemas.erasure import DeleteRun, PurgeReply, PurgeRuns
from memind_schemas.errors import Refusal
from memind_schemas.plan.requests import DeletePlan

COMMIT_BYTES = 2**20
"""One commit erases about this much. A stream that is larger is erased whole."""

PURGE_BYTES = 64 * 2**20
"""A purge stops once it has erased this much, so that it answers before its caller gives up."""

_MAX_TRIES = 5


@dataclass
class _Progress:
    """What a deletion has committed so far."""

    streams: dict[str, None] = field(default_factory=dict)
    cost: int = 0


class Eraser:
    """Decides deletions off the writer's loop, and has their tombstones appended in commits of bounded size."""

    def __init__(self, loader: StreamLoader) -> None:
        self._loader = loader
        self._database = loader.database

    @property
    def handlers(self) -> dict[type, SlowCommandHandler]:
        return {DeleteRun: self._delete, DeletePlan: self._delete, PurgeRuns: self._purge}

    async def sweep_forever(self, days: float) -> None:
        """Erase what is older than `days`. 0 turns it off."""
        if not days:
            return
        kept = timedelta(days=days)
        while True:
            try:
                more_to_do = await self._sweep(kept)
            except Refusal as refusal:
                if refusal.code == "unavailable":
                    raise
                log.warning("retention_failed", cause=refusal.message)
                more_to_do = False
            await asyncio.sleep(0.1 if more_to_do else min(60, max(1, kept.total_seconds())))

    async def _sweep(self, kept: timedelta) -> bool:
        """Erase some of the old runs and evidence. Returns whether there may be more."""
        async with self._database.connection() as db:
            run_ids = await retention.oldest_runs(db, process.now() - kept)
        erased = await self.erase_runs(run_ids, "retention", "engine")
        async with self._database.connection() as db:
            streams = await retention.old_evidence(db, process.now() - max(kept, MIN_EVIDENCE_RETENTION))
        replaced = await self._checkpoint_canary(streams) if streams else []
        for group in _groups(await self._costs([*replaced, *streams])):
            await self._erase(EraseEvidence(group), "engine", _Progress())
        return 0 < len(erased) < len(run_ids) or retention.MAX_RESULTS in (len(erased), len(streams))

    async def _checkpoint_canary(self, evidence: list[str]) -> list[str]:
        """See that a recent checkpoint includes this evidence. Returns the checkpoints that can be erased."""
        async with self._database.connection() as db:
            needed = await retention.last_position(db, evidence)
            saved = await retention.canary_checkpoints(db)
        if saved and saved[-1].through >= needed and process.now() - saved[-1].time < MAX_CHECKPOINT_AGE:
            return [each.stream for each in saved[:-1]]
        checkpoint = await canary.checkpoint(self._database)
        if checkpoint.through < needed:
            raise Refusal("projection_lagging", "old evidence is kept until the shadow projector has read it")
        decode_reply(await self._loader.backlog.submit(SaveCheckpoint(checkpoint), "engine"), Record)
        return [each.stream for each in saved if each.through < checkpoint.through]

    async def _delete(self, request: DeleteRun | DeletePlan, actor: str) -> bytes:
        reply = await self._erase(request, actor, _Progress())
        return encode(replace(reply, position=self._loader.committed_position()))

    async def _purge(self, request: PurgeRuns, actor: str) -> bytes:
        cutoff = process.now() - timedelta(days=request.older_than_days)
        async with self._database.connection() as db:
            matched = await retention.count_runs(db, cutoff)
        async with self._database.connection() as db:
            run_ids = await retention.oldest_runs(db, cutoff)
        if request.apply:
            run_ids = await self.erase_runs(run_ids, "purged", actor)
        deleted = len(run_ids) if request.apply else 0
        return encode(PurgeReply(request.apply, matched, deleted, run_ids, self._loader.committed_position()))

    async def erase_runs(self, run_ids: list[str], cause: str, actor: str) -> list[str]:
        """Erase runs until `PURGE_BYTES` is reached, and return the ids of those that were erased."""
        ids: dict[str, str] = {run.stream_of(run_id): run_id for run_id in run_ids}
        progress = _Progress()
        for group in _groups(await self._costs(list(ids))):
            while group and progress.cost < PURGE_BYTES:
                await self._erase(EraseRuns([ids[name] for name in group], cause), actor, progress)
                left = [name for name in group if name not in progress.streams]
                group = left if len(left) < len(group) else []
        return [run_id for name, run_id in ids.items() if name in progress.streams]

    async def _erase(self, request: Request, actor: str, progress: _Progress) -> Record:
        for _ in range(_MAX_TRIES):
            async with self._loader.session(private=False) as session:
                uow, reply = await _decide(request, actor, session)
                if await self._append(uow, session, progress):
                    return reply
        raise Refusal("overloaded", "what was to be deleted kept changing; send the command again")

    async def _append(self, uow: UnitOfWork, session: LoadSession, progress: _Progress) -> bool:
        """Commit the tombstones in order. Returns False if a stream has changed since it was read."""
        tombstones = {each.stream: each for each in uow.events}
        costs = await self._costs(list(tombstones))
        for group in _groups(costs, lambda name: must_commit_with_next(name, session.streams[name])):
            reply = await session.submit(
                AppendTombstones([tombstones[name] for name in group]), uow.actor, group
            )
            if not decode_reply(reply, AppendResult).recorded:
                return False
            progress.streams.update(dict.fromkeys(group))
            progress.cost += sum(costs[name] for name in group)
        return True

    async def _costs(self, names: list[str]) -> dict[str, int]:
        """The cost of erasing each stream, in the order of `names`."""
        costs = dict.fromkeys(names, 0)
        for start in range(0, len(names), retention.MAX_RESULTS):
            async with self._database.connection() as db:
                costs |= await retention.erasure_costs(db, names[start : start + retention.MAX_RESULTS])
        return costs


async def _decide(request: Request, actor: str, session: LoadSession) -> tuple[UnitOfWork, Record]:
    """Run a deletion's handler against an engine state that holds only the streams that it reads."""
    handler, state = HANDLERS[type(request)], EngineState(0, str)
    state.loaded = session.streams
    names = list(handler.stream_names(request))
    while True:
        await session.load(names)
        uow = UnitOfWork(state, ClockReading(process.now(), 0), actor)
        try:
            return uow, await in_thread(handler.decide, request, uow)
        except StreamsNotLoaded as missing:
            names = list(missing.stream_names)


def _groups(
    costs: dict[str, int], joins_next: Callable[[str], bool] = lambda _: False
) -> Iterator[list[str]]:
    """Split streams, in order, into groups that end once they cost `COMMIT_BYTES`."""
    group: list[str] = []
    total = 0
    for name, cost in costs.items():
        group.append(name)
        total += cost
        if total >= COMMIT_BYTES and not joins_next(name):
            yield group
            group, total = [], 0
    if group:
        yield group
