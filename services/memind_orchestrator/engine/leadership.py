"""The engine process: stands by, takes over, leads until it is fenced, and stands by again."""

import asyncio
import sys
from contextlib import suppress
from datetime import timedelta
from functools import partial

from memind_domain import routing
from memind_domain.plan.review import ReviewPolicy
from memind_orchestrator.broker import connection, internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.engine import intake, retention
from memind_orchestrator.engine.backlog import Backlog, QueuedCommand
from memind_orchestrator.engine.canary import CanarySupervisor
from memind_orchestrator.engine.ingest import Ingest
from memind_orchestrator.engine.metrics import EngineMetrics
from memind_orchestrator.engine.notifier import ProjectorNotifier
from memind_orchestrator.engine.plan_commands import PlanCommandExecutor
from memind_orchestrator.engine.registration import EngineRegistration
from memind_orchestrator.engine.restore_detection import RestoreDetector
from memind_orchestrator.engine.routing_history import RoutingHistory
from memind_orchestrator.engine.slow_commands import CONCURRENCY, SlowCommandPool
from memind_orchestrator.engine.user_erasure import UserEraser
from memind_orchestrator.engine.writer import Writer
from memind_orchestrator.probes import HealthResponder
from memind_orchestrator.runtime.process import background, log, unless_stopped
from memind_orchestrator.runtime.retry import RETRY_SECONDS, retry_forever
from memind_orchestrator.settings import EngineSettings
from memind_orchestrator.store import writing
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.migrate import migrate
from memind_schemas.errors import Refusal, SetupError
from memind_schemas.routing import RollBackRouting
from memind_schemas.stored import RecordedEvent
from memind_schemas.users import EraseUser


async def serve(settings: EngineSettings, stop: asyncio.Event) -> None:
    # While the slow commands' thread runs, the writer waits this long for the GIL after each system call.
    sys.setswitchinterval(0.0005)
    await Leadership(settings, stop).run()


class Leadership:
    """Competes for the leader's lease, and builds a new writer and its supporting tasks for each epoch."""

    def __init__(self, settings: EngineSettings, stop: asyncio.Event) -> None:
        self._settings = settings
        self._stop = stop
        self._epoch: int | None = None
        # One connection each for the writer, retention, the register and the canary, besides the slow commands'.
        self._database = Database(settings, "engine", size=CONCURRENCY + 4)
        self._core = ReconnectingConnection(settings, internal.CORE_USER)  # urgent commands, pings, wake-ups
        self._bulk = ReconnectingConnection(settings, internal.CORE_USER)  # all other commands
        self._streams = ReconnectingConnection(settings, internal.STREAMS_USER)
        self._registration = EngineRegistration(settings, self._database)
        self._restores = RestoreDetector(self._database, self._streams)

    async def run(self) -> None:
        async with self._database, background(self._core.run(), self._bulk.run(), self._streams.run()):
            await self._lead_whenever_possible()
            await self._step_down()

    async def _lead_whenever_possible(self) -> None:
        while head := await unless_stopped(self._stop, self._stand_by()):
            self._epoch = head.epoch
            log.info("engine_leading", epoch=head.epoch, position=head.position)
            try:
                await self._lead(head)
            except writing.Fenced:
                log.warning("engine_fenced", epoch=head.epoch)
            except Refusal as outage:
                log.warning("commit_in_doubt", cause=outage.message)

    async def _step_down(self) -> None:
        with suppress(Refusal):
            async with self._database.connection(seconds=1) as db:
                await self._registration.mark_stopped(db)
                if self._epoch is not None:
                    await writing.step_down(db, self._epoch)

    async def _stand_by(self) -> writing.Head:
        await retry_forever("broker_check", partial(_require_broker_authentication, self._settings.nats_url))
        await retry_forever("migration", partial(migrate, self._database))
        while not (head := await retry_forever("takeover", self._try_takeover)):  # noqa: ASYNC110 - a lease is polled
            await asyncio.sleep(RETRY_SECONDS)
        return head

    async def _try_takeover(self) -> writing.Head | None:
        async with self._database.connection() as db:
            async with self._restores.watching(db):
                await self._registration.heartbeat(db)
            return await writing.take_over(db, self._epoch) if self._core.is_up and self._bulk.is_up else None

    async def _lead(self, head: writing.Head) -> None:
        """Serve commands for one epoch. Only the leader subscribes to them, so a standby never replies."""
        settings, database, core = self._settings, self._database, self._core
        backlog = Backlog(settings.max_backlog)
        writer = Writer(database, head, backlog)
        writer.engine.user_tag_key = settings.internal_token.get_secret_value().encode()
        writer.engine.review_policy = ReviewPolicy(
            settings.independent_approval, timedelta(hours=settings.max_approval_hours) or None
        )
        notifier = ProjectorNotifier(core)
        metrics = EngineMetrics(writer.engine, backlog)
        health = HealthResponder(core, "engine")
        plans = PlanCommandExecutor(writer.loader, writer.engine, settings.plan_cells(), settings.plan_models)
        eraser = retention.Eraser(writer.loader)
        history = RoutingHistory(writer.loader, self._streams)
        users = UserEraser(writer.loader, eraser, history)
        slow_commands = SlowCommandPool(
            {RollBackRouting: history.roll_back, EraseUser: users.erase, **eraser.handlers, **plans.handlers}
        )

        def keep_running() -> bool:
            # An engine that has lost the broker lets its lease expire, so that a connected one takes over.
            return core.is_up and not self._stop.is_set()

        def on_commit(events: list[RecordedEvent]) -> None:
            self._restores.remember(writer.head)
            notifier.on_commit(events)
            metrics.on_commit(events)
            health.report(caught_up=True)

        await self._begin_epoch(writer)
        health.report(caught_up=True)
        try:
            async with (
                background(
                    notifier.run(),
                    slow_commands.run(),
                    self._registration.follow_forever(writer.engine, backlog),
                    self._restores.keep_mark(),
                    Ingest(core, self._streams, backlog).run(),
                    eraser.sweep_forever(settings.retention_days),
                    CanarySupervisor(database, backlog, writer.engine, settings).run(),
                ),
                intake.listening(core, self._bulk, backlog, metrics),
                core.listening(internal.METRICS_SUBJECT, partial(metrics.report, core)),
                health,
            ):
                await writer.run(slow_commands, keep_running, on_commit)
            await writer.drain(slow_commands)
        finally:
            self._restores.remember(writer.head)
            await writer.refuse_remaining()

    async def _begin_epoch(self, writer: Writer) -> None:
        """Load the state. Then record a restore before any timer fires, and the kill switch before any command."""
        restore = await self._restores.begin_epoch()
        await writer.load()
        if restore:
            await writer.commit([QueuedCommand(restore, "engine", 0)])
            recorded = routing.state_of(writer.engine.open.get(routing.STREAM)).last_restore
            if recorded is None or recorded.restore_id != restore.restore_id:
                raise SetupError("the restore could not be recorded, so this engine will not lead")
        register = await self._registration.read()
        await writer.commit([QueuedCommand(register, "engine", 0)])
        if writer.engine.engines != register.engines:
            raise SetupError("the gate settings could not be recorded, so this engine will not lead")
        self._restores.remember(writer.head)
        await self._registration.mark_recorded(register)


async def _require_broker_authentication(url: str) -> None:
    """The engine trusts the role in a command's subject, which is only safe if NATS requires credentials."""
    try:
        anonymous = await connection.connect(url, None, None)
    except Refusal as refusal:
        if refusal.code == "unauthorized":
            return
        raise
    await anonymous.close()
    raise SetupError(
        "NATS accepts connections without credentials; "
        "give it the accounts that `memind-orchestrator broker-config` prints"
    )
