"""A session on legacy goosed: REST calls to set up a session, then one streamed reply."""

import asyncio
import time
from typing import Any

import aiohttp

from memind_orchestrator.worker.adapters.goose_session import GoosedSettings, GooseSession, events
from memind_orchestrator.worker.assignment import MODEL_FAILED, Result
from memind_orchestrator.worker.context import JobContext

# goosed notices a closed stream when it next pings, every half second.
DISCONNECT_NOTICED_WITHIN = 1.0


class RestSession(GooseSession):
    def __init__(self, http: aiohttp.ClientSession, settings: GoosedSettings, context: JobContext) -> None:
        super().__init__(http, settings, context)
        self._session_id = ""
        self._failure: Result | None = None

    async def prompt(self, directory: str, text: str) -> Result:
        async with await self.request("POST", "/agent/start", json={"working_dir": directory}) as started:
            self._session_id = (await started.json())["id"]
        await self._post("/agent/update_provider", provider=self.settings.provider, model=self.settings.model)
        await self._post("/agent/resume", load_model_and_extensions=True)
        message = {
            "role": "user",
            "created": int(time.time()),
            "content": [{"type": "text", "text": text}],
            "metadata": {"userVisible": True, "agentVisible": True},
        }
        self.running = True
        reply = await self.request(
            "POST", "/reply", json={"session_id": self._session_id, "user_message": message}
        )
        try:
            async for event in events(reply):
                match event:
                    case {"type": "Message", "message": {"role": "assistant", "content": list(parts)}}:
                        for part in parts:
                            await self._on_content(part)
                    case {"type": "Error", "error": error}:
                        self.context.log.note(f"goosed: {error}")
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
        return self._failure or self.result()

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
        (await self.request("POST", path, json={"session_id": self._session_id, **body})).release()

    async def _on_content(self, part: Any) -> None:
        match part:
            case {"type": "text", "text": str(text)}:
                self.on_text(text)
            case {"type": "toolRequest", "toolCall": {"value": {"name": str(name)}}}:
                self.on_tool(name)
            case {"type": "systemNotification", "notificationType": "creditsExhausted"}:
                self.context.log.note("the model's credits are exhausted")
                self._failure = MODEL_FAILED
            case {"type": "actionRequired", "data": {"actionType": "toolConfirmation", "id": asked}}:
                action = "allow_once" if self.approves() else "deny_once"
                answer = {"id": asked, "sessionId": self._session_id, "action": action}
                (await self.request("POST", "/action-required/tool-confirmation", json=answer)).release()
