"""A session on `goose serve`: the Agent Client Protocol, as JSON-RPC over HTTP and server-sent events."""

import asyncio
from itertools import count
from typing import Any

import aiohttp

from memind_orchestrator.worker.adapters.goose_session import (
    GoosedSettings,
    GooseSession,
    ProtocolError,
    events,
)
from memind_orchestrator.worker.assignment import MODEL_FAILED, MODEL_UNAUTHORIZED, JobEnded, Result
from memind_orchestrator.worker.context import JobContext

AUTHENTICATION_REQUIRED = -32000
METHOD_NOT_FOUND = -32601
CANCEL_POLL_SECONDS = 0.5


class AcpSession(GooseSession):
    def __init__(self, http: aiohttp.ClientSession, settings: GoosedSettings, context: JobContext) -> None:
        super().__init__(http, settings, context)
        self._headers: dict[str, str] = {}
        self._ids = count(1)
        self._session_id = ""
        self._prompt_id = 0
        self._close_id = 0
        self._closed = False
        self._running_tools: set[str] = set()
        self._inbox: asyncio.Queue[Any] = asyncio.Queue(16)
        self._listeners: list[asyncio.Task[None]] = []

    async def prompt(self, directory: str, text: str) -> Result:
        hello = {"protocolVersion": 1, "clientCapabilities": {}}
        connection = await self._post(id=next(self._ids), method="initialize", params=hello)
        self._headers["Acp-Connection-Id"] = connection.headers["Acp-Connection-Id"]
        await self._listen()
        self._session_id = (await self._call("session/new", cwd=directory, mcpServers=[]))["sessionId"]
        self._headers["Acp-Session-Id"] = self._session_id
        await self._listen()
        for option, value in (("provider", self.settings.provider), ("model", self.settings.model)):
            if value:
                await self._call(
                    "session/set_config_option", sessionId=self._session_id, configId=option, value=value
                )
        self._prompt_id = next(self._ids)
        self.running = True
        params = {"sessionId": self._session_id, "prompt": [{"type": "text", "text": text}]}
        await self._post(id=self._prompt_id, method="session/prompt", params=params)
        answer = await self._answer(self._prompt_id)
        self.running = False
        if "error" in answer:
            unauthorized = answer["error"].get("code") == AUTHENTICATION_REQUIRED
            raise JobEnded(MODEL_UNAUTHORIZED if unauthorized else MODEL_FAILED, str(answer["error"]))
        if (reason := answer["result"]["stopReason"]) != "end_turn":
            raise JobEnded(Result("failed", "agent_unfinished"), f"Goose ended the turn with {reason}")
        return self.result()

    async def stop(self) -> None:
        """Returns only once Goose has confirmed that the turn can do nothing more."""
        session = {"sessionId": self._session_id}
        await self._post(method="session/cancel", params=session)
        if not await self._prompt_answered():
            # Goose cannot answer while it waits for the model. But it closes a session at once, and
            # then discards the model's reply, so only a tool that is already running can still act.
            self._close_id = next(self._ids)
            await self._post(id=self._close_id, method="session/close", params=session)
            while not await self._prompt_answered():
                if self._closed and not self._running_tools:
                    break
        self.running = False

    async def close(self) -> None:
        for listener in self._listeners:
            listener.cancel()
        await asyncio.gather(*self._listeners, return_exceptions=True)
        if self._headers:
            (await self.request("DELETE", "/acp", headers=self._headers)).release()

    async def _post(self, **message: object) -> aiohttp.ClientResponse:
        body = {"jsonrpc": "2.0", **message}
        async with await self.request("POST", "/acp", json=body, headers=self._headers) as response:
            return response

    async def _listen(self) -> None:
        async def forward(response: aiohttp.ClientResponse) -> None:
            try:
                async with response:
                    async for message in events(response):
                        await self._inbox.put(message)
                raise aiohttp.ServerDisconnectedError
            except Exception as error:
                await self._inbox.put(error)

        stream = await self.request("GET", "/acp", headers=self._headers | {"Accept": "text/event-stream"})
        self._listeners.append(asyncio.create_task(forward(stream)))

    async def _call(self, method: str, **params: object) -> Any:
        call_id = next(self._ids)
        await self._post(id=call_id, method=method, params=params)
        answer = await self._answer(call_id)
        if "error" in answer:
            raise ProtocolError(f"{method}: {answer['error']}")
        return answer["result"]

    async def _prompt_answered(self) -> bool:
        try:
            async with asyncio.timeout(CANCEL_POLL_SECONDS):
                await self._answer(self._prompt_id, stopping=True)
        except TimeoutError:
            return False
        return True

    async def _answer(self, call_id: int, stopping: bool = False) -> Any:
        while True:
            match message := await self._inbox.get():
                case Exception():
                    raise message
                case {"method": "session/update", "params": {"update": update}}:
                    self._on_update(update)
                case {"method": "session/request_permission", "id": asked, "params": {"options": options}}:
                    await self._post(id=asked, result={"outcome": self._decide(options, stopping)})
                case {"method": _, "id": asked}:
                    await self._post(
                        id=asked, error={"code": METHOD_NOT_FOUND, "message": "Method not found"}
                    )
                case {"id": answered} if answered == call_id:
                    return message
                case {"id": answered, "result": _} if answered == self._close_id:
                    self._closed = True

    def _decide(self, options: list[dict[str, str]], stopping: bool) -> dict[str, str]:
        if not stopping:
            kind = "allow_once" if self.approves() else "reject_once"
            for option in options:
                if option["kind"] == kind:
                    return {"outcome": "selected", "optionId": option["optionId"]}
        return {"outcome": "cancelled"}

    def _on_update(self, update: object) -> None:
        match update:
            case {"toolCallId": str(tool), "status": "completed" | "failed"}:
                self._running_tools.discard(tool)
            case {"sessionUpdate": "tool_call", "toolCallId": str(tool)}:
                self._running_tools.add(tool)
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self.on_text(text)
            case {"sessionUpdate": "tool_call", "title": str(title)}:
                self.on_tool(title)
            case {"sessionUpdate": "tool_call_update", "content": list(parts)}:
                for part in parts:
                    match part:
                        case {"content": {"text": str(text)}}:
                            self.context.log.write(f"{text}\n".encode(errors="replace"))
