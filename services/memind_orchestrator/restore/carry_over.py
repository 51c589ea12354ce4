"""Repeats, in a restored database, the erasures and revocations that the database it replaces made after the backup.

This runs the engine's writer with no broker, before any service can read the restored database.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from memind_domain import run
from memind_domain.handlers.restore import RecordRestore
from memind_domain.handlers.routing import UnlistUser
from memind_domain.plan import state as plans
from memind_orchestrator.engine.backlog import Backlog, QueuedCommand
from memind_orchestrator.engine.retention import Eraser
from memind_orchestrator.engine.routing_history import replace_listing
from memind_orchestrator.engine.slow_commands import SlowCommandPool
from memind_orchestrator.engine.writer import Writer
from memind_orchestrator.projector import rebuilding
from memind_orchestrator.runtime.process import background
from memind_orchestrator.store import lineage, removals, users, writing
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.removals import Removal
from memind_orchestrator.store.retention import MAX_RESULTS
from memind_projections.routing import RoutingProjection
from memind_schemas.base import Record, Request
from memind_schemas.codec import decode_reply
from memind_schemas.erasure import Erased
from memind_schemas.errors import Refusal, SetupError
from memind_schemas.people import RevokeToken, TokenRevoked
from memind_schemas.plan.requests import DeletePlan
from memind_schemas.restore import ResolveDoubt
from memind_schemas.users import PrivateBodyReplaced
from memind_schemas.webhooks import RemoveWebhook, WebhookRemoved

_ACTOR = "engine"


@dataclass
class CarriedOver:
    """How many of each were erased, revoked or removed again, and what is left for the operator."""

    runs: int = 0
    plans: int = 0
    listed_users: int = 0
    tokens: int = 0
    webhooks: int = 0
    left: list[str] = field(default_factory=list)
    """The streams of runs whose agents were running at the time of the backup, and of those runs' plans."""


async def carry_over(database: Database, later: list[Removal]) -> CarriedOver:
    if not later:
        return CarriedOver()
    async with database.connection() as db:
        restored, head = await lineage.current(db), await writing.take_over(db, None)
    assert head and restored.cause  # declaring the restore ended the lease
    writer = Writer(database, head, Backlog(MAX_RESULTS))
    await writer.load()
    # As at a takeover, execution is stopped before any timer fires.
    stop = RecordRestore(restored.head.lineage_id, restored.cause, restored.last_event_at)
    await writer.commit([QueuedCommand(stop, _ACTOR, 0)])
    eraser = Eraser(writer.loader)
    slow_commands = SlowCommandPool(eraser.handlers)
    async with background(slow_commands.run(), writer.run(slow_commands, lambda: True, lambda *_: None)):
        result = await _Repeater(writer, eraser).repeat(later)
    async with database.connection() as db:
        await writing.step_down(db, head.epoch)
    if result.listed_users:  # or the projector would first publish the backup's allowlist
        await rebuilding.rebuild(database, RoutingProjection())
    return result


class _Repeater:
    def __init__(self, writer: Writer, eraser: Eraser) -> None:
        self._engine = writer.engine
        self._loader = writer.loader
        self._eraser = eraser
        self._result = CarriedOver()

    async def repeat(self, later: list[Removal]) -> CarriedOver:
        run_ids_by_cause: defaultdict[str, list[str]] = defaultdict(list)
        plan_streams = []
        for stream, event in later:
            match event:
                case TokenRevoked():
                    self._result.tokens += await self._submit(RevokeToken(event.name), unless="not_found")
                case WebhookRemoved():
                    self._result.webhooks += await self._submit(RemoveWebhook(event.name))
                case PrivateBodyReplaced():
                    await self._unlist_users(stream, event)
                case Erased() if stream.startswith(plans.KIND.prefix):
                    plan_streams.append(stream)
                case Erased():
                    run_id = stream.removeprefix(run.KIND.prefix)
                    if await self._end(run_id, event):
                        run_ids_by_cause[event.cause].append(run_id)
                    else:
                        self._result.left.append(stream)
        for cause, run_ids in run_ids_by_cause.items():
            await self._erase_runs(run_ids, cause)
        for stream in plan_streams:
            if await self._submit(
                DeletePlan(stream.removeprefix(plans.KIND.prefix)), unless="run_not_terminal"
            ):
                self._result.plans += 1
            else:
                self._result.left.append(stream)
        return self._result

    async def _end(self, run_id: str, tombstone: Erased) -> bool:
        """End a run that is open in the backup, without giving it to Native. False if its agent was running."""
        if run_id in self._engine.runs_in_doubt:
            succeeded = tombstone.facts.get("outcome") == "succeeded"
            resolve = ResolveDoubt(
                run_id, "succeeded" if succeeded else "failed", "it was erased after the backup"
            )
            await self._submit(resolve, unless="run_not_terminal")
        return run.stream_of(run_id) not in self._engine.open

    async def _erase_runs(self, run_ids: list[str], cause: str) -> None:
        for start in range(0, len(run_ids), MAX_RESULTS):
            left = set(run_ids[start : start + MAX_RESULTS])
            while left:
                if not (erased := await self._eraser.erase_runs(sorted(left), cause, _ACTOR)):
                    raise SetupError(f"run {min(left)} could not be erased again, so nothing was restored")
                left.difference_update(erased)
        self._result.runs += len(run_ids)

    async def _unlist_users(self, stream: str, replacement: PrivateBodyReplaced) -> None:
        database = self._loader.database
        async with database.connection() as db:
            user_ids = await removals.users_left_out(db, stream, replacement)
        for user_id in sorted(user_ids):
            await self._submit(UnlistUser(user_id))
            async for listing in users.listings(database, user_id):
                await replace_listing(self._loader, listing, user_id, _ACTOR)
        self._result.listed_users += len(user_ids)

    async def _submit(self, request: Request, unless: str | None = None) -> bool:
        """Send a command, and return whether it changed the log. A refusal with the code `unless` is expected."""
        before = self._engine.position
        try:
            decode_reply(await self._loader.backlog.submit(request, _ACTOR), Record)
        except Refusal as refusal:
            if refusal.code != unless:
                raise
            return False
        return self._engine.position > before
