"""The client side of the Agent Client Protocol: one instruction in one session, over any transport."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol, cast

from acp import PROTOCOL_VERSION, Client, RequestError, connect_to_agent, schema
from pydantic import ValidationError

from memind_orchestrator.worker.adapters.turn import Turn
from memind_orchestrator.worker.assignment import (
    MODEL_FAILED,
    MODEL_UNAUTHORIZED,
    JobEnded,
    Result,
    job_failure,
)

AUTHENTICATION_REQUIRED = RequestError.auth_required().code
MAX_UNANSWERED_REQUESTS = 256
CANCEL_POLL_SECONDS = 0.5

# The SDK logs each message that it cannot parse, and an agent's text must stay out of the worker's own log.
logging.getLogger("acp").setLevel(logging.CRITICAL)

Message = dict[str, Any]


class ProtocolError(Exception):
    """The agent's answer was a refusal, or broke the protocol."""


class Transport(Protocol):
    """Carries JSON-RPC messages. The SDK's own transports do not bound their memory, so they are not used."""

    async def send(self, message: Message) -> None: ...

    async def receive(self) -> Any:
        """The next JSON value. Raises when the link ends."""

    async def close(self) -> None: ...


class AcpSession:
    def __init__(self, transport: Transport, turn: Turn, options: Mapping[str, str]) -> None:
        """`options` are the session's configuration options, by id."""
        self.running = False
        """True from just before the instruction is sent until the agent is known to have ended the turn."""
        self._options = options
        self._transport = _CheckedTransport(transport)
        self._client = _Client(turn)
        # The SDK answers "method not found" for the optional methods that `_Client` leaves out.
        self._agent = connect_to_agent(cast(Client, self._client), self._transport)
        self._session_id = ""
        self._requests: list[asyncio.Task[Any]] = []

    async def prompt(self, directory: str, text: str) -> None:
        """Returns if the agent ends its turn normally. Cancelling this leaves the turn running; see `stop`."""
        with self._explained_errors():
            await self._open(directory)
            self.running = True
            self._requests.append(asyncio.create_task(self._send_prompt(text)))
            await asyncio.wait(self._requests)
            self._requests[0].result()

    async def stop(self) -> None:
        """Returns only once the agent has confirmed that the turn can do nothing more."""
        self._client.stopping = True
        # Not through the SDK, which sends nothing once it can no longer receive.
        cancel = {"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self._session_id}}
        await self._transport.send(cancel)
        if await self._turn_ends_soon():
            return
        # Goose cannot answer while it waits for the model. But it closes a session at once, and
        # then discards the model's reply, so only a tool that is already running can still act.
        closing = asyncio.create_task(self._agent.close_session(self._session_id))
        self._requests.append(closing)
        while not await self._turn_ends_soon():
            if closing.done() and not closing.exception() and not self._client.running_tools:
                self.running = False
                return

    async def close(self) -> None:
        try:
            await self._agent.close()
        finally:
            for request in self._requests:
                request.cancel()
            await asyncio.gather(*self._requests, return_exceptions=True)

    async def _open(self, directory: str) -> None:
        version = (await self._agent.initialize(PROTOCOL_VERSION)).protocol_version
        if version != PROTOCOL_VERSION:
            raise ProtocolError(f"the agent speaks version {version} of ACP, and not {PROTOCOL_VERSION}")
        self._session_id = (await self._agent.new_session(directory)).session_id
        for option, value in self._options.items():
            await self._agent.set_config_option(option, self._session_id, value)

    async def _send_prompt(self, text: str) -> None:
        try:
            block = schema.TextContentBlock(type="text", text=text)
            reason = (await self._agent.prompt(self._session_id, [block])).stop_reason
        except RequestError as error:
            self.running = False
            result = MODEL_UNAUTHORIZED if error.code == AUTHENTICATION_REQUIRED else MODEL_FAILED
            raise JobEnded(result, f"the agent's turn failed: {error.to_error_obj()}") from None
        self.running = False
        if reason != "end_turn":
            code = "token_limit" if reason == "max_tokens" else "agent_unfinished"
            raise JobEnded(Result("failed", code), f"the agent ended its turn with {reason}")

    async def _turn_ends_soon(self) -> bool:
        prompt = self._requests[0]
        await asyncio.wait([prompt], timeout=CANCEL_POLL_SECONDS)
        if prompt.done() and self.running:
            raise ProtocolError("the end of the turn can no longer be seen")
        return not self.running

    @contextmanager
    def _explained_errors(self) -> Iterator[None]:
        try:
            yield
        except ConnectionError as error:
            raise self._transport.failure or error from None
        except RequestError as error:
            raise ProtocolError(f"the agent refused to set up a session: {error.to_error_obj()}") from None
        except ValidationError as error:
            raise ProtocolError(str(error.errors(include_url=False, include_input=False))) from None


class _Client:
    """The methods that the agent calls. It is offered no files and no terminal, so it uses its own."""

    def __init__(self, turn: Turn) -> None:
        self.stopping = False
        self.running_tools: set[str] = set()
        self._turn = turn

    async def session_update(self, session_id: str, update: object, **_: object) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                self._turn.on_text(text, update.message_id)
            case schema.ToolCallStart():
                self.running_tools.add(update.tool_call_id)
                self._turn.on_tool(update.title)
                self._on_tool_progress(update)
            case schema.ToolCallProgress():
                self._on_tool_progress(update)

    async def request_permission(
        self, session_id: str, tool_call: object, options: list[schema.PermissionOption], **_: object
    ) -> schema.RequestPermissionResponse:
        if not self.stopping:
            kind = "allow_once" if self._turn.decide_permission() else "reject_once"
            for option in options:
                if option.kind == kind:
                    selected = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                    return schema.RequestPermissionResponse(outcome=selected)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    def _on_tool_progress(self, call: schema.ToolCallStart | schema.ToolCallProgress) -> None:
        if call.status in ("completed", "failed"):
            self.running_tools.discard(call.tool_call_id)
        for part in call.content or ():
            match part:
                case schema.ContentToolCallContent(content=schema.TextContentBlock(text=text)):
                    self._turn.log.write(f"{text}\n".encode(errors="replace"))


class _CheckedTransport:
    """Bounds the work that an agent can queue in the SDK, and keeps the error that the SDK would drop."""

    def __init__(self, transport: Transport) -> None:
        self.failure: Exception | None = None
        self._transport = transport
        self._unanswered = 0

    async def send(self, message: Message) -> None:
        await self._transport.send(message)
        if "method" not in message:
            self._unanswered -= 1

    async def receive(self) -> Message | None:
        await asyncio.sleep(0)  # The SDK starts a task for each message. Let the previous one run first.
        try:
            return self._checked(await self._transport.receive())
        except Exception as error:
            self.failure = error
            return None

    async def close(self) -> None:
        await self._transport.close()

    def _checked(self, message: object) -> Message:
        if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
            raise ProtocolError("the agent sent JSON that is not a JSON-RPC 2.0 message")
        if "method" in message and "id" in message:
            self._unanswered += 1
        if self._unanswered > MAX_UNANSWERED_REQUESTS:
            raise output_limit("the agent sends requests faster than it reads the answers")
        return message


def output_limit(explanation: str) -> JobEnded:
    return job_failure("output_limit", explanation)
