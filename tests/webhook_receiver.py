"""A webhook receiver on the loopback interface."""

import asyncio
import json
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from standardwebhooks import Webhook

from tests.support import eventually


class Received(NamedTuple):
    target: str
    headers: dict
    body: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def data(self):
        return json.loads(self.body)["data"]


class Receiver:
    """Records each request. `answer` gives its response, or None to leave it unanswered."""

    def __init__(self):
        self.url = self.secret = None
        self.requests = []
        self.accepted = []
        self.answer = lambda received: web.Response(status=204)
        self.closing = asyncio.Event()

    async def handle(self, request):
        self.requests.append(
            received := Received(request.raw_path, dict(request.headers), await request.read())
        )
        if (response := self.answer(received)) is None:
            await self.closing.wait()
            return web.Response(status=503)
        if response.status < 300:
            self.accepted.append(received)
        return response

    async def messages(self, count):
        """Wait until this many are accepted, and return them as the standard's own library verifies them."""
        await eventually(lambda: len(self.accepted) >= count, 60)
        return [Webhook(self.secret).verify(each.body, each.headers) for each in self.accepted]


@asynccontextmanager
async def receiving(**options):
    receiver = Receiver()
    server = RawTestServer(receiver.handle, host="127.0.0.1")
    await server.start_server(**options)
    receiver.url = str(server.make_url("")).rstrip("/")
    try:
        yield receiver
    finally:
        receiver.closing.set()
        await server.close()
