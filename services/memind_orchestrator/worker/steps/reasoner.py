"""Runs reason nodes: asks an OpenAI-compatible endpoint for an answer that fits a schema."""

import asyncio
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

import aiohttp
import msgspec
from yarl import URL

from memind_orchestrator.evaluators import child_process
from memind_orchestrator.worker.gateway.model_relay import retry_after_seconds
from memind_orchestrator.worker.gateway.proxy import CONNECT_SECONDS, operator_proxy
from memind_orchestrator.worker.redaction import Redactor
from memind_schemas.plan.steps import AskModel, NodeFailure
from memind_schemas.plan.values import Json, JsonObject, json_problem

_ANSWER = "answer"
_MAX_REPLY_BYTES = 4 * 1024 * 1024
_MAX_QUOTED_LENGTH = 500
_BUSY_STATUSES = frozenset({429, 503, 529})
_TRANSIENT_STATUSES = frozenset({408, 500, 502, 504})
_REFUSED_STATUSES = frozenset({400, 422})
_OUT_OF_CREDIT = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
)
"""What OpenAI gives as the `type` or `code` of a 429 that waiting does not cure."""
_MAX_WAITS = 10
_WAIT_SECONDS_PER_ATTEMPT = 90
"""Less than a step's timeout, so that a node fails with the endpoint's message and not as a timeout."""
_CODE_BLOCK = re.compile(r"```(?:json)?\n(.*)\n```", re.DOTALL)


class _Method(IntEnum):
    """The ways to ask for structured output, in the order in which they are tried."""

    FORCED_TOOL = 0
    RESPONSE_FORMAT = 1
    """The schema goes in the prompt too: Anthropic's endpoint accepts `response_format`, but ignores it."""
    PROMPT_ONLY = 2


class _InvalidAnswer(Exception):
    """The model's answer was invalid. The next request tells it why."""


class _TransientError(Exception):
    """The endpoint failed in a way that is worth another attempt."""


@dataclass
class _Progress:
    """What one question has found out and used up so far."""

    method: _Method
    seconds_to_wait: float
    waits: int = 0
    feedback: str = ""


class Reasoner:
    """A client of the model's endpoint. It finds a way to get structured output there, waits and retries."""

    def __init__(
        self, session: aiohttp.ClientSession, base_url: str, api_key: str | None = None, backoff: float = 0.5
    ) -> None:
        self._session = session
        self._url = base_url.rstrip("/") + "/chat/completions"
        self._proxy = operator_proxy(os.environ, URL(self._url))
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._redactor = Redactor([api_key] if api_key else [])
        self._backoff = backoff
        self._needs_response_format: set[str] = set()
        """The models that have answered in text, and so do not obey a forced tool call."""

    async def ask(self, question: AskModel) -> Json:
        known = question.model in self._needs_response_format
        method = _Method.RESPONSE_FORMAT if known else _Method.FORCED_TOOL
        progress = _Progress(method, _WAIT_SECONDS_PER_ATTEMPT * question.max_attempts)
        for attempt in range(1, question.max_attempts + 1):
            try:
                return await self._attempt(question, progress)
            except _InvalidAnswer as problem:
                failure = NodeFailure("output_schema_violation", f"attempt {attempt}: {problem}")
                progress.feedback = f"\n\nYour last answer was refused: {problem}. Answer again."
            except _TransientError as problem:
                failure = NodeFailure("model_error", f"attempt {attempt}: {problem}")
                if attempt < question.max_attempts:
                    await asyncio.sleep(self._backoff * attempt)
        raise failure

    async def _attempt(self, question: AskModel, progress: _Progress) -> Json:
        match _decode(await self._complete(question, progress)):
            case {"choices": [{"message": {"tool_calls": [{"function": {"arguments": given}}, *_]}}, *_]}:
                return await _checked(
                    _decode(given) if isinstance(given, str) else given, question.output_schema
                )
            case {"choices": [{"message": {"refusal": str(refusal)}}, *_]} if refusal:
                raise NodeFailure("model_error", f"the model refused: {self._quote(refusal)}")
            case {"choices": [{"message": {"content": str(text)}}, *_]}:
                # If a tool call was forced, the endpoint has ignored that, as Ollama does.
                progress.method = max(progress.method, _Method.RESPONSE_FORMAT)
                if progress.method == _Method.RESPONSE_FORMAT:
                    self._needs_response_format.add(question.model)
                block = _CODE_BLOCK.search(text)
                return await _checked(_decode(block[1] if block else text), question.output_schema)
        raise _InvalidAnswer("it was empty")

    async def _complete(self, question: AskModel, progress: _Progress) -> bytes:
        """The model's reply. A request that is turned away never reached the model, so it is not an attempt."""
        while True:
            status, retry_after, body = await self._post(_request(question, progress))
            if status == 200:
                return body
            message, is_out_of_credit = _error_in(body)
            problem = f"the endpoint answered {status}: {self._quote(message) or 'no message'}"
            if status in _REFUSED_STATUSES and progress.method < _Method.PROMPT_ONLY:
                progress.method = _Method(progress.method + 1)
            elif status in _BUSY_STATUSES and not is_out_of_credit:
                await self._wait(progress, retry_after, problem)
            elif status in _TRANSIENT_STATUSES:
                raise _TransientError(problem)
            else:
                raise NodeFailure("model_error", problem)

    async def _wait(self, progress: _Progress, retry_after: float, problem: str) -> None:
        seconds = max(self._backoff * 2**progress.waits, retry_after)
        if seconds > progress.seconds_to_wait or progress.waits == _MAX_WAITS:
            raise NodeFailure("model_error", f"{problem} (try again in {seconds:.0f} s)")
        progress.waits += 1
        progress.seconds_to_wait -= seconds
        await asyncio.sleep(seconds)

    async def _post(self, request: JsonObject) -> tuple[int, float, bytes]:
        """The reply's status, `Retry-After` and body. Only the step's timeout limits how long the model takes."""
        try:
            async with self._session.post(
                self._url,
                json=request,
                headers=self._headers,
                allow_redirects=False,
                proxy=self._proxy,
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            ) as response:
                retry_after = retry_after_seconds(response.headers.get("Retry-After", ""))
                return response.status, retry_after, await _bounded_body(response)
        except (aiohttp.ClientError, TimeoutError) as error:
            # The error's own text may quote the proxy's password.
            route = " through the proxy" if self._proxy else ""
            raise _TransientError(
                f"the endpoint could not be reached{route} ({type(error).__name__})"
            ) from None

    def _quote(self, text: str) -> str:
        """Some endpoints quote the key, so it is redacted before the text is cut."""
        redacted = self._redactor.redact(text.encode(errors="replace")).decode(errors="replace")
        return " ".join(redacted.split())[:_MAX_QUOTED_LENGTH]


def _request(question: AskModel, progress: _Progress) -> JsonObject:
    schema, prompt = question.output_schema, question.prompt
    options: JsonObject = {}
    if progress.method == _Method.FORCED_TOOL:
        function = {"name": _ANSWER, "description": "Give your answer.", "parameters": schema}
        options["tools"] = [{"type": "function", "function": function}]
        options["tool_choice"] = {"type": "function", "function": {"name": _ANSWER}}
    else:
        prompt += f"\n\nAnswer with only JSON that fits this schema: {msgspec.json.encode(schema).decode()}"
    if progress.method == _Method.RESPONSE_FORMAT:
        options["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": _ANSWER, "schema": schema},
        }
    # Some servers demand that roles alternate, so feedback extends the one message.
    return {
        "model": question.model,
        "messages": [{"role": "user", "content": prompt + progress.feedback}],
        **options,
    }


async def _bounded_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > _MAX_REPLY_BYTES:
            raise NodeFailure("too_large", f"the endpoint's reply is over {_MAX_REPLY_BYTES} bytes")
    return bytes(body)


def _error_in(body: bytes) -> tuple[str, bool]:
    """An error's message, and whether it says that the account has no credit, which waiting does not cure."""
    with suppress(_InvalidAnswer):
        match _decode(body):
            case {"error": {"message": str(message)} as error}:
                return message, any(error.get(key) in _OUT_OF_CREDIT for key in ("type", "code"))
            case {"error": str(message)}:
                return message, False
    return body.decode(errors="replace"), False


def _decode(text: bytes | str) -> Json:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        raise _InvalidAnswer("it was not JSON") from None


async def _checked(answer: Json, schema: JsonObject) -> Json:
    if problem := json_problem(answer):
        raise _InvalidAnswer(f"it {problem}")
    if problems := await child_process.violations(schema, answer):
        raise _InvalidAnswer("; ".join(problems))
    return answer
