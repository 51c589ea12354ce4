"""Publishes the feeds that have a single state, which depends on the time as well as on the log."""

import asyncio
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
from msgspec.structs import replace
from nats.aio.client import Client as Nats

from memind_domain.canary import verdict
from memind_domain.evidence import figures, readiness
from memind_domain.log import chain
from memind_orchestrator.broker import streams
from memind_orchestrator.broker.connection import outages_as_refusals
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.probes import HealthResponder, publisher_of
from memind_orchestrator.reports import canary, metrics
from memind_orchestrator.reports import readiness as readiness_report
from memind_orchestrator.runtime.process import now, wait_for_event
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.settings import ProjectorSettings
from memind_orchestrator.store.database import Database
from memind_schemas import feeds
from memind_schemas.canary import CanaryVerdict
from memind_schemas.codec import decoder, encode
from memind_schemas.feeds import CURRENT, Feed, Update
from memind_schemas.metrics import GetShadowMetrics, ShadowMetrics
from memind_schemas.readiness import Readiness
from memind_schemas.subjects import projection_subject

StateT = TypeVar("StateT", ShadowMetrics, Readiness, CanaryVerdict)

MIN_INTERVAL_SECONDS = 1.0
"""The minimum time between two updates, however fast events arrive."""

MAX_INTERVAL_SECONDS = 5.0
"""The state is computed at least this often, even if no event arrives."""


class Reporter(ABC, Generic[StateT]):
    """Computes a feed's state, and publishes it if it differs from the stream's last message.

    It needs no checkpoint, because that message is what subscribers last saw.
    """

    feed: ClassVar[Feed[Any]]

    def __init__(
        self,
        settings: ProjectorSettings,
        database: Database,
        core: ReconnectingConnection,
        jetstream: ReconnectingConnection,
    ) -> None:
        self._settings = settings
        self._database = database
        self._core = core
        self._jetstream = jetstream
        self._subject = projection_subject(self.feed.name, CURRENT)
        self.changed = asyncio.Event()

    @abstractmethod
    async def current_state(self) -> StateT: ...

    @abstractmethod
    def should_publish(self, published: StateT, state: StateT) -> bool: ...

    def seconds_until_refresh(self, state: StateT) -> float:
        """How long to wait before computing the state again, if no event arrives."""
        return MAX_INTERVAL_SECONDS

    async def run(self) -> None:
        await retry_forever("publishing", self._report_on_one_connection)

    async def _report_on_one_connection(self) -> None:
        connection = await self._jetstream.connected()
        with outages_as_refusals():
            async with HealthResponder(self._core, publisher_of(self.feed.name)) as health:
                while True:
                    self.changed.clear()
                    seconds = await self._report(connection)
                    health.report(caught_up=True)
                    await asyncio.sleep(MIN_INTERVAL_SECONDS)
                    await wait_for_event(self.changed, seconds - MIN_INTERVAL_SECONDS)

    async def _report(self, connection: Nats) -> float:
        stream = await streams.ensure_projection_stream(connection, self._settings)
        revision, published = await self._last_published(connection)
        state = await self.current_state()
        if published is None or self.should_publish(published, state):
            # A read's revision is the time before it computed the state, and this is the time after. So a
            # subscriber that began with a read only drops updates that hold nothing newer.
            state = replace(state, revision=max(chain.epoch_ms(now()), revision + 1))
            async with streams.deleting_on_failure(connection, stream):
                await streams.publish(connection, [(self._subject, encode(self.feed.update(state)))])
        return self.seconds_until_refresh(state)

    async def _last_published(self, connection: Nats) -> tuple[int, StateT | None]:
        if (message := await streams.last_message(connection, self._settings, self._subject)) is None:
            return 0, None
        try:
            update = decoder(Update[self.feed.state]).decode(message.data or b"")  # type: ignore[name-defined]
        except msgspec.DecodeError:  # published by another release
            return 0, None
        return update.revision, update.state


class ShadowReporter(Reporter[ShadowMetrics]):
    feed = feeds.SHADOW

    async def current_state(self) -> ShadowMetrics:
        return await metrics.shadow(GetShadowMetrics(), self._database, self._settings.thresholds())

    def should_publish(self, published: ShadowMetrics, state: ShadowMetrics) -> bool:
        return figures.should_publish(published, state)


class ReadinessReporter(Reporter[Readiness]):
    feed = feeds.READINESS

    async def current_state(self) -> Readiness:
        return await readiness_report.evaluate(
            self._database, self._core, self._settings.thresholds(), "strong"
        )

    def should_publish(self, published: Readiness, state: Readiness) -> bool:
        return readiness.should_publish(published, state)

    def seconds_until_refresh(self, state: Readiness) -> float:
        if not all(check.passed for check in state.checks if check.id == "service_healthy"):
            return MIN_INTERVAL_SECONDS  # a service's return is not an event
        if not state.ready:
            return MAX_INTERVAL_SECONDS
        return min(MAX_INTERVAL_SECONDS, (state.valid_until - now()).total_seconds())


class CanaryReporter(Reporter[CanaryVerdict]):
    feed = feeds.CANARY

    async def current_state(self) -> CanaryVerdict:
        return await canary.verdict(self._database)

    def should_publish(self, published: CanaryVerdict, state: CanaryVerdict) -> bool:
        return verdict.should_publish(published, state)


REPORTERS: dict[str, tuple[type[Reporter[Any]], ...]] = {
    "shadow": (ShadowReporter, CanaryReporter),
    "readiness": (ReadinessReporter,),
}
"""By the name of the projector that runs them."""
