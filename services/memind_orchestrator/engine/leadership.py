"""The engine process: stand by, take over, serve until fenced, and stand by again."""

import asyncio
from contextlib import suppress
from functools import partial

from memind_domain.handlers.routing import ConfigureGates
from memind_orchestrator.broker import connection, internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.engine import intake, retention
from memind_orchestrator.engine.backlog import Backlog, QueuedCommand
from memind_orchestrator.engine.ingest import Ingest
from memind_orchestrator.engine.metrics import EngineMetrics
from memind_orchestrator.engine.notifier import ProjectorNotifier
from memind_orchestrator.engine.plan_commands import PlanCommandExecutor
from memind_orchestrator.engine.slow_commands import CONCURRENCY, SlowCommandPool
from memind_orchestrator.engine.writer import IN_DOUBT, Writer
from memind_orchestrator.runtime.probes import HealthResponder
from memind_orchestrator.runtime.process import background, log, unless_stopped
from memind_orchestrator.runtime.retry import RETRY_SECONDS, retry_forever
from memind_orchestrator.settings import EngineSettings
from memind_orchestrator.store import writing
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.migrate import migrate
from memind_schemas.erasure import PurgeRuns
from memind_schemas.errors import Refusal, SetupError


async def serve(settings: EngineSettings, stop: asyncio.Event) -> None:
    engine = Engine(settings, stop)
    async with engine.database, background(engine.core.run(), engine.bulk.run(), engine.streams.run()):
        await engine.run()


class Engine:
    def __init__(self, settings: EngineSettings, stop: asyncio.Event) -> None:
        self._settings = settings
        self.database = Database(settings, "engine", size=CONCURRENCY + 2)  # errands leave the writer its own
        self.core = ReconnectingConnection(settings, internal.CORE_USER)
        self.bulk = ReconnectingConnection(settings, internal.CORE_USER)
        self.streams = ReconnectingConnection(settings, internal.STREAMS_USER)
        self._stop = stop
        self._epoch: int | None = None

    async def run(self) -> None:
        while head := await unless_stopped(self._stop, self._stand_by()):
            self._epoch = head.epoch
            log.info("engine_leading", epoch=head.epoch, position=head.position)
            try:
                await self._lead(head)
            except writing.Fenced:
                log.warning("engine_fenced", epoch=head.epoch)
            except Refusal as outage:
                log.warning("commit_in_doubt", cause=outage.message)
        if self._epoch is not None:
            with suppress(Refusal):
                async with self.database.connection(seconds=1) as db:
                    await writing.step_down(db, self._epoch)

    async def _stand_by(self) -> writing.Head:
        await retry_forever("broker_check", partial(_refuse_an_open_broker, self._settings.nats_url))
        await retry_forever("migration", partial(migrate, self.database))
        while not (head := await retry_forever("takeover", self._try_takeover)):  # noqa: ASYNC110 - a lease is polled
            await asyncio.sleep(RETRY_SECONDS)
        return head

    async def _try_takeover(self) -> writing.Head | None:
        await self.core.connected()
        await self.bulk.connected()
        async with self.database.connection() as db:
            return await writing.take_over(db, self._epoch)

    async def _lead(self, head: writing.Head) -> None:
        """Serve until told to stop. Only the leader subscribes, so a standby never answers."""
        link, database, backlog = self.core, self.database, Backlog(self._settings.max_backlog)
        writer, announcer = Writer(database, head), ProjectorNotifier(link)
        meter = EngineMetrics(writer.engine, backlog)
        clerk = PlanCommandExecutor(database, backlog, writer, self._settings.plan_cells())
        errands = SlowCommandPool({PurgeRuns: partial(retention.purge, database, backlog), **clerk.errands})
        await writer.load()
        await writer.commit([QueuedCommand(ConfigureGates(self._settings.gates()), "engine", 0)])
        try:
            async with (
                background(
                    announcer.run(),
                    errands.run(),
                    Ingest(link, self.streams, backlog).run(),
                    retention.sweep_forever(database, backlog, self._settings.retention_days),
                ),
                intake.listening(link, self.bulk, backlog, meter),
                link.listening(internal.METRICS_SUBJECT, partial(meter.report, link)),
                HealthResponder(link, "engine") as pulse,
            ):
                # An engine that cannot hear commands lets its lease lapse, in favour of one that can.
                while link.is_up and not self._stop.is_set():
                    commands = await errands.divert(await backlog.take(writer.patience()))
                    rows = await writer.commit(commands)
                    announcer.note(len(commands), rows)
                    meter.note(rows)
                    pulse.beat(caught_up=True)
            while backlog:
                await writer.commit(await errands.divert(await backlog.take(0)))
        finally:
            unanswered = writer.room.empty()
            while backlog:
                unanswered += await backlog.take(0)
            for pending in unanswered:
                await pending.answer(IN_DOUBT)


async def _refuse_an_open_broker(url: str) -> None:
    """The engine believes the role in a subject, which means nothing if anyone may connect."""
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
