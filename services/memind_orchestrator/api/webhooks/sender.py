"""Sends one endpoint's pending messages, one at a time."""

import asyncio
import random

from memind_domain.webhooks import backoff, messages
from memind_domain.webhooks.registry import Endpoint
from memind_orchestrator.api.webhooks.transport import DeliveryFailed, WebhookTransport
from memind_orchestrator.runtime.process import log, wait_for_event
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.store import webhooks
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.webhooks import PendingMessage
from memind_schemas.codec import encode
from memind_schemas.webhooks import Destination

POLL_SECONDS = 5.0
"""The queue is also polled, because another process may have added to it during a takeover."""


class Sender:
    """Delivers to one endpoint. While it waits for the receiver, it holds no database connection."""

    def __init__(self, database: Database, endpoint: Endpoint) -> None:
        self._database = database
        self._endpoint = endpoint
        self._failures_in_a_row = 0
        self.woken = asyncio.Event()

    async def run(self) -> None:
        async with WebhookTransport() as transport:
            while True:
                await retry_forever("webhooks", lambda: self._send_next(transport))

    async def _send_next(self, transport: WebhookTransport) -> None:
        number = self._endpoint.number
        self.woken.clear()
        async with self._database.connection() as db:
            pending = await webhooks.next_message(db, number)
            if pending and not messages.has_message(pending.events):
                await webhooks.drop(db, number, pending.position)
                return
            # The destination is read for each message, so that no request starts after the endpoint has been removed.
            destination = await webhooks.destination(db, number) if pending else None
            seconds = None if pending else await webhooks.seconds_until_retry(db, number)
        if pending and destination:
            await self._send(transport, destination, pending)
        else:
            await wait_for_event(self.woken, POLL_SECONDS if seconds is None else min(seconds, POLL_SECONDS))

    async def _send(
        self, transport: WebhookTransport, destination: Destination, pending: PendingMessage
    ) -> None:
        # The id comes from the hash, because after a restore the same position can hold another event.
        message_id = f"msg_{pending.event_hash[:16].hex()}"
        try:
            await transport.post(destination, message_id, encode(messages.message(pending.events)))
        except DeliveryFailed as failure:
            await self._back_off(pending, failure)
        else:
            self._failures_in_a_row = 0
            async with self._database.connection() as db:
                await webhooks.mark_delivered(db, self._endpoint.number, pending.position)

    async def _back_off(self, pending: PendingMessage, failure: DeliveryFailed) -> None:
        log.warning(
            "webhook_failed", webhook=self._endpoint.name, position=pending.position, cause=failure.cause
        )
        self._failures_in_a_row += 1
        seconds = backoff.message_delay(pending.failures + 1, random.random())
        async with self._database.connection() as db:
            await webhooks.mark_failed(db, self._endpoint.number, pending.position, failure.cause, seconds)
        await asyncio.sleep(backoff.endpoint_delay(self._failures_in_a_row, failure.retry_after))
