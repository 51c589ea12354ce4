"""Reads from a JetStream pull consumer.

This replaces the library's `fetch`, whose task and timer per message cost more than handling the message.
"""

import asyncio
import time
from contextlib import suppress
from typing import Self

from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js.api import DEFAULT_PREFIX, Header, StatusCode
from nats.js.errors import APIError

from memind_orchestrator.broker.connection import OUTAGES

FETCH_SIZE = 256


class PullConsumer:
    """An async context manager that requests messages only during `fetch`, so it buffers about one batch."""

    def __init__(self, connection: Nats, stream: str, consumer: str, prefix: str = DEFAULT_PREFIX) -> None:
        self._connection = connection
        self._subject = f"{prefix}.CONSUMER.MSG.NEXT.{stream}.{consumer}"
        self._inbox = connection.new_inbox()
        self._messages: list[Msg] = []
        self._error: Msg | None = None
        self._received = asyncio.Event()
        self._outstanding = 0
        self._request_expires_at = 0.0

    async def __aenter__(self) -> Self:
        self._subscription = await self._connection.subscribe(self._inbox, cb=self._receive)
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(*OUTAGES):
            await self._subscription.unsubscribe()

    async def fetch(self, seconds: float) -> list[Msg]:
        """Return the messages received so far, waiting up to `seconds` for the first. May be empty."""
        deadline = time.monotonic() + seconds
        while not self._messages and (now := time.monotonic()) < deadline:
            if self._error:
                APIError.from_msg(self._error)
            self._received.clear()
            if self._outstanding <= 0 or now >= self._request_expires_at:
                self._outstanding, self._request_expires_at = FETCH_SIZE, now + seconds
                request = b'{"batch":%d,"expires":%d}' % (FETCH_SIZE, seconds * 1e9)
                await self._connection.publish(self._subject, request, self._inbox)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(deadline, self._request_expires_at) - now):
                    await self._received.wait()
        messages, self._messages = self._messages, []
        return messages

    async def _receive(self, message: Msg) -> None:
        if message.reply:  # the broker's status messages have no reply subject
            self._messages.append(message)
            self._outstanding -= 1
        elif (message.headers or {}).get(Header.STATUS) != StatusCode.REQUEST_TIMEOUT:
            self._error = message
        self._received.set()
