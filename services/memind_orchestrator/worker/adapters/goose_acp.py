"""The Agent Client Protocol's transport for `goose serve`: HTTP requests and server-sent events."""

import asyncio
from typing import Any

import aiohttp

from memind_orchestrator.worker.adapters.acp_session import Message
from memind_orchestrator.worker.adapters.goose_server import GooseServer, events


class HttpTransport:
    def __init__(self, server: GooseServer) -> None:
        self._server = server
        self._headers: dict[str, str] = {}
        self._inbox: asyncio.Queue[Any] = asyncio.Queue(16)
        self._listeners: list[asyncio.Task[None]] = []

    async def send(self, message: Message) -> None:
        """Only the first answer comes in the response. Others come on the connection's or session's stream."""
        match message:
            case {"params": {"sessionId": session_id}} if "Acp-Session-Id" not in self._headers:
                self._headers["Acp-Session-Id"] = session_id
                await self._listen()
        async with await self._server.request(
            "POST", "/acp", json=message, headers=self._headers
        ) as response:
            if message.get("method") == "initialize":
                self._headers["Acp-Connection-Id"] = response.headers["Acp-Connection-Id"]
                await self._inbox.put(await response.json())
                await self._listen()

    async def receive(self) -> Any:
        message = await self._inbox.get()
        if isinstance(message, Exception):
            raise message
        return message

    async def close(self) -> None:
        for listener in self._listeners:
            listener.cancel()
        await asyncio.gather(*self._listeners, return_exceptions=True)
        if self._headers:
            (await self._server.request("DELETE", "/acp", headers=self._headers)).release()

    async def _listen(self) -> None:
        headers = self._headers | {"Accept": "text/event-stream"}
        stream = await self._server.request("GET", "/acp", headers=headers)
        self._listeners.append(asyncio.create_task(self._forward(stream)))

    async def _forward(self, stream: aiohttp.ClientResponse) -> None:
        try:
            async with stream:
                async for message in events(stream):
                    await self._inbox.put(message)
            raise aiohttp.ServerDisconnectedError
        except Exception as error:
            await self._inbox.put(error)
