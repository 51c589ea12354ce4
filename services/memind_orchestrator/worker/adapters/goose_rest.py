"""A session on legacy goosed: REST calls to set up a session, then one streamed reply."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

import aiohttp

from memind_orchestrator.worker.adapters.goose_server import GooseServer, events
from memind_orchestrator.worker.adapters.turn import Turn
from memind_orchestrator.worker.assignment import MODEL_FAILED, JobEnded, Result

# goosed notices a closed stream when it next pings, every half second.
DISCONNECT_NOTICED_WITHIN = 1.0


class RestSession:
    """Has the same members as `AcpSession`."""

    def __init__(self, server: GooseServer, turn: Turn, options: Mapping[str, str]) -> None:
        self.running = False
        self._server = server
        self._turn = turn
        self._options = options
        self._session_id = ""
        self._failure: Result | None = None

    async def prompt(self, directory: str, text: str) -> None:
        async with await self._server.request(
            "POST", "/agent/start", json={"working_dir": directory}
        ) as started:
            self._session_id = (await started.json())["id"]
        await self._post("/agent/update_provider", **self._options)
        await self._post("/agent/resume", load_model_and_extensions=True)
        message = {
            "role": "user",
            "created": int(time.time()),
            "content": [{"type": "text", "text": text}],
            "metadata": {"userVisible": True, "agentVisible": True},
        }
        self.running = True
        reply = await self._server.request(
            "POST", "/reply", json={"session_id": self._session_id, "user_message": message}
        )
        try:
            async for event in events(reply):
                match event:
                    case {"type": "Message", "message": {"role": "assistant", "content": list(parts)}}:
                        for part in parts:
                            await self._on_content(part, event["message"].get("id"))
                    case {"type": "Error", "error": error}:
                        self._turn.log.note(f"goosed: {error}")
                        self._failure = Result("failed", "goose_error")
                    case {"type": "Finish"}:
                        break
            else:
                # Only an error in setting up ends the stream without Finish.
                if self._failure is None:
                    raise aiohttp.ServerDisconnectedError
        finally:
            reply.close()  # Disconnecting is how a reply is cancelled.
        self.running = False
        if self._failure:
            raise JobEnded(self._failure)

    async def stop(self) -> None:
        """The stream is already closed. Unloading the agent is the only confirmation that goosed offers."""
        await asyncio.sleep(DISCONNECT_NOTICED_WITHIN)
        await self.close()
        self.running = False

    async def close(self) -> None:
        if self._session_id:
            try:
                await self._post("/agent/stop")
            except aiohttp.ClientResponseError as error:
                if error.status != 404:
                    raise
            self._session_id = ""

    async def _post(self, path: str, **body: object) -> None:
        (await self._server.request("POST", path, json={"session_id": self._session_id, **body})).release()

    async def _on_content(self, part: Any, message_id: str | None) -> None:
        match part:
            case {"type": "text", "text": str(text)}:
                self._turn.on_text(text, message_id)
            case {"type": "toolRequest", "toolCall": {"value": {"name": str(name)}}}:
                self._turn.on_tool(name)
            case {"type": "systemNotification", "notificationType": "creditsExhausted"}:
                self._turn.log.note("the model's credits are exhausted")
                self._failure = MODEL_FAILED
            case {"type": "actionRequired", "data": {"actionType": "toolConfirmation", "id": asked}}:
                action = "allow_once" if self._turn.decide_permission() else "deny_once"
                answer = {"id": asked, "sessionId": self._session_id, "action": action}
                (
                    await self._server.request("POST", "/action-required/tool-confirmation", json=answer)
                ).release()
