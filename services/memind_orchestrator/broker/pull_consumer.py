"""Takes messages from a JetStream pull consumer as they come.

The library's `fetch` makes a task and a timer for each message, which costs more than handling it.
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
    """An async context manager. It asks for more only when its reader does, so it holds about one batch."""

    def __init__(self, connection: Nats, stream: str, consumer: str, prefix: str = DEFAULT_PREFIX) -> None:
        self._connection = connection
        self._subject = f"{prefix}.CONSUMER.MSG.NEXT.{stream}.{consumer}"
        self._inbox = connection.new_inbox()
        self._arrived: list[Msg] = []
        self._refusal: Msg | None = None
        self._news = asyncio.Event()
        self._owed = 0
        self._owed_until = 0.0

    async def __aenter__(self) -> Self:
        self._subscription = await self._connection.subscribe(self._inbox, cb=self._receive)
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(*OUTAGES):
            await self._subscription.unsubscribe()

    async def fetch(self, seconds: float) -> list[Msg]:
        """Whatever has come, as soon as anything has. Empty if nothing does within `seconds`."""
        deadline = time.monotonic() + seconds
        while not self._arrived and (now := time.monotonic()) < deadline:
            if self._refusal:
                APIError.from_msg(self._refusal)
            self._news.clear()
            if self._owed <= 0 or now >= self._owed_until:
                self._owed, self._owed_until = FETCH_SIZE, now + seconds
                request = b'{"batch":%d,"expires":%d}' % (FETCH_SIZE, seconds * 1e9)
                await self._connection.publish(self._subject, request, self._inbox)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(deadline, self._owed_until) - now):
                    await self._news.wait()
        messages, self._arrived = self._arrived, []
        return messages

    async def _receive(self, message: Msg) -> None:
        if message.reply:  # the broker's own notices have nowhere to be acknowledged
            self._arrived.append(message)
            self._owed -= 1
        elif (message.headers or {}).get(Header.STATUS) != StatusCode.REQUEST_TIMEOUT:
            self._refusal = message
        self._news.set()
