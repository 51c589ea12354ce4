"""Builds the kit's components, and starts and stops them in order."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from memind_orchestrator.client import Client
from memind_orchestrator.portal.dispatcher import Dispatcher
from memind_orchestrator.portal.log import log
from memind_orchestrator.portal.observer import Observer
from memind_orchestrator.portal.outbox import Outbox
from memind_orchestrator.portal.routing_cache import RoutingCache
from memind_orchestrator.portal.settings import PortalSettings
from memind_orchestrator.portal.spool import Spool
from memind_orchestrator.portal.validation_gate import ValidationGate
from memind_orchestrator.runtime.process import background, wait_for_event
from memind_schemas.portal import Wiring, WiringReported

_ROUTING_WAIT_SECONDS = 2.0
"""How long entering the kit waits for routing. Until routing is read, observations count as skipped."""


class KitRuntime:
    """The components and background tasks of an entered kit. It exists only if observation is enabled."""

    def __init__(self, settings: PortalSettings) -> None:
        self.settings = settings
        token, streaming = settings.service_token.get_secret_value(), settings.nats_url is not None
        client = partial(Client, token=token, url=settings.url, nats_url=settings.nats_url)
        self._client = client(timeout=settings.shadow_timeout_ms / 1000)
        self.handoff_client = client(timeout=settings.handoff_timeout_ms / 1000)
        self._poll_seconds = None if streaming else settings.routing_poll_ms / 1000

        self._dispatcher = Dispatcher(settings.shadow_concurrency, settings.shadow_queue)
        self.outbox = Outbox(self._client, settings.event_buffer, jetstream=streaming)
        self.routing_cache = RoutingCache(self._client, kill_switch=settings.kill_switch)
        # One deployment's events must never be sent to another.
        self._spool = Spool(settings.portal_state_dir.expanduser() / quote(str(settings.url), safe=""))
        self.secret = settings.session_secret.get_secret_value().encode()
        self.observer = Observer(self._client, self._dispatcher, self.outbox, self.secret)
        self.gate = ValidationGate(
            self._client,
            self._dispatcher,
            settings.validation_timeout_ms / 1000,
            enabled=settings.page_data_validation_gate_enabled,
        )
        self._started, self._stopping = asyncio.Event(), asyncio.Event()

    async def start(self) -> None:
        # Run in a separate task, so that a failure in the kit cannot cancel Portal's own task.
        self._task = asyncio.create_task(self._run(), name="memind-portal-kit")
        await self._started.wait()

    async def stop(self) -> None:
        self._stopping.set()
        await self._task

    async def _run(self) -> None:
        try:
            async with self._client, self.handoff_client:
                await self._serve()
            self._spool.close(self.outbox.unsent())
        except Exception:
            log.exception("the kit has stopped, and will observe no more runs")
        finally:
            self._started.set()

    async def _serve(self) -> None:
        recovery = self._spool.recover(self.outbox)
        async with background(self.routing_cache.run(self._poll_seconds), self.outbox.run(), recovery):
            await wait_for_event(self.routing_cache.changed, _ROUTING_WAIT_SECONDS)
            async with background(self._dispatcher.run(), self._keep_reporting()):
                self._started.set()
                await self._stopping.wait()
                await self._wait_briefly(self._dispatcher.drained())
            # Send one last event, so that a recently skipped serial shows as a gap.
            self._report_wiring(stopping=True)
            await self._wait_briefly(self.outbox.flush())

    async def _wait_briefly(self, done: Awaitable[None]) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(done, self._client.timeout)

    async def _keep_reporting(self) -> None:
        while True:
            self.routing_cache.changed.clear()
            self._report_wiring()
            await wait_for_event(self.routing_cache.changed, self.settings.wiring_report_ms / 1000)

    def _report_wiring(self, *, stopping: bool = False) -> None:
        cached = self.routing_cache.current
        effective = cached is not None and not cached.kill_switch
        wiring = Wiring(
            portal_id=self.settings.portal_id,
            shadow_wiring_enabled=effective,
            validation_gate_enabled=effective and self.settings.page_data_validation_gate_enabled,
            handoff_enabled=effective and self.settings.handoff_enabled,
            stopping=stopping,
        )
        self.outbox.add(WiringReported, data=wiring)
