"""Publishes a feed whose one state depends on the time as well as the log, whenever that state changes."""

import asyncio
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
from msgspec.structs import replace
from nats.aio.client import Client as Nats

from memind_domain.evidence import figures, readiness
from memind_domain.log import chain
from memind_orchestrator.broker import streams
from memind_orchestrator.broker.connection import OUTAGES, unavailable
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.reports import metrics
from memind_orchestrator.reports import readiness as readiness_report
from memind_orchestrator.runtime.process import now, wait_for_event
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.settings import ProjectorSettings
from memind_orchestrator.store.database import Database
from memind_schemas import feeds
from memind_schemas.codec import decoder, encode
from memind_schemas.feeds import CURRENT, Feed, Update
from memind_schemas.metrics import GetShadowMetrics, ShadowMetrics
from memind_schemas.readiness import Readiness
from memind_schemas.subjects import projection_subject

StateT = TypeVar("StateT", ShadowMetrics, Readiness)

PACE_SECONDS = 1.0
"""The least time between two updates, however fast events come."""

REVIEW_SECONDS = 5.0
"""The most between two looks, however few do."""


class Reporter(ABC, Generic[StateT]):
    """It keeps no mark. The stream's last message says what subscribers know, whoever published it."""

    feed: ClassVar[Feed[Any]]

    def __init__(
        self,
        settings: ProjectorSettings,
        database: Database,
        core: ReconnectingConnection,
        link: ReconnectingConnection,
    ) -> None:
        self._settings = settings
        self._database = database
        self._core = core
        self._broker = link
        self._subject = projection_subject(self.feed.name, CURRENT)
        self.changed = asyncio.Event()

    @abstractmethod
    async def present(self) -> StateT: ...

    @abstractmethod
    def is_news(self, told: StateT, state: StateT) -> bool: ...

    def good_for(self, state: StateT) -> float:
        """The seconds until the next look, if no event comes."""
        return REVIEW_SECONDS

    async def run(self) -> None:
        while True:
            self.changed.clear()
            seconds = await retry_forever("publishing", self._report)
            await asyncio.sleep(PACE_SECONDS)
            await wait_for_event(self.changed, seconds - PACE_SECONDS)

    async def _report(self) -> float:
        connection = await self._broker.connected()
        try:
            revision, told = await self._last(connection)
            state = await self.present()
            if told is None or self.is_news(told, state):
                # A read's revision is the time before it looked, and this is the time after. So a
                # subscriber that began with a read drops only updates that hold nothing newer.
                state = replace(state, revision=max(chain.epoch_ms(now()), revision + 1))
                await streams.publish(connection, [(self._subject, encode(self.feed.update(state)))])
        except OUTAGES as error:
            raise unavailable(error) from None
        return self.good_for(state)

    async def _last(self, connection: Nats) -> tuple[int, StateT | None]:
        if (message := await streams.last_message(connection, self._settings, self._subject)) is None:
            return 0, None
        try:
            update = decoder(Update[self.feed.state]).decode(message.data or b"")  # type: ignore[name-defined]
        except msgspec.DecodeError:  # of another release
            return 0, None
        return update.revision, update.state


class ShadowReporter(Reporter[ShadowMetrics]):
    feed = feeds.SHADOW

    async def present(self) -> ShadowMetrics:
        return await metrics.shadow(GetShadowMetrics(), self._database, self._settings.thresholds())

    def is_news(self, told: ShadowMetrics, state: ShadowMetrics) -> bool:
        return figures.should_publish(told, state)


class ReadinessReporter(Reporter[Readiness]):
    feed = feeds.READINESS

    async def present(self) -> Readiness:
        return await readiness_report.evaluate(
            self._database, self._core, self._settings.thresholds(), "strong"
        )

    def is_news(self, told: Readiness, state: Readiness) -> bool:
        return readiness.should_publish(told, state)

    def good_for(self, state: Readiness) -> float:
        if not state.ready:
            return REVIEW_SECONDS
        return min(REVIEW_SECONDS, (state.valid_until - now()).total_seconds())


REPORTERS = {kind.feed.name: kind for kind in (ShadowReporter, ReadinessReporter)}
