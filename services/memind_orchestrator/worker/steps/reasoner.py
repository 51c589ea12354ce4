"""Runs reason nodes: asks an OpenAI-compatible endpoint for an answer that fits a schema."""

import asyncio

import aiohttp
import msgspec

from memind_orchestrator.evaluators import child_process
from memind_schemas.plan.steps import AskModel, NodeFailure
from memind_schemas.plan.values import Json, JsonObject, json_problem

_ANSWER = "answer"
_MAX_REPLY_BYTES = 4 * 1024 * 1024
_TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})


class _InvalidAnswer(Exception):
    """The model's answer was invalid. The next request tells it why."""


class _TransientError(Exception):
    """The endpoint failed in a way that is worth retrying."""


class Reasoner:
    """A client of the model's endpoint. It forces a tool call to get structured output, and retries."""

    def __init__(
        self, session: aiohttp.ClientSession, base_url: str, api_key: str | None = None, backoff: float = 0.5
    ) -> None:
        self._session = session
        self._url = base_url.rstrip("/") + "/chat/completions"
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._backoff = backoff

    async def ask(self, question: AskModel) -> Json:
        feedback = ""
        for attempt in range(1, question.max_attempts + 1):
            try:
                arguments = _arguments_in(await self._complete(question, feedback))
                return await _answer(arguments, question.output_schema)
            except _InvalidAnswer as problem:
                failure = NodeFailure("output_schema_violation", f"attempt {attempt}: {problem}")
                feedback = f"\n\nYour last answer was refused: {problem}. Call `{_ANSWER}` again."
            except _TransientError as problem:
                failure = NodeFailure("model_error", f"attempt {attempt}: {problem}")
                if attempt < question.max_attempts:
                    await asyncio.sleep(self._backoff * attempt)
        raise failure

    async def _complete(self, question: AskModel, feedback: str) -> bytes:
        function = {"name": _ANSWER, "description": "Give your answer.", "parameters": question.output_schema}
        request = {
            "model": question.model,
            # Some servers demand that roles alternate, so feedback extends the one message.
            "messages": [{"role": "user", "content": question.prompt + feedback}],
            "tools": [{"type": "function", "function": function}],
            "tool_choice": {"type": "function", "function": {"name": _ANSWER}},
        }
        try:
            async with self._session.post(
                self._url, json=request, headers=self._headers, allow_redirects=False
            ) as response:
                # An error's body is left out: some endpoints quote the key in it.
                if response.status in _TRANSIENT_STATUSES:
                    raise _TransientError(f"the endpoint answered {response.status}")
                if response.status != 200:
                    advice = "check its URL and key, and the plan's model"
                    raise NodeFailure("model_error", f"the endpoint answered {response.status}; {advice}")
                return await _bounded_body(response)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _TransientError(f"the endpoint could not be reached ({type(error).__name__})") from None


async def _bounded_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > _MAX_REPLY_BYTES:
            raise NodeFailure("too_large", f"the endpoint's reply is over {_MAX_REPLY_BYTES} bytes")
    return bytes(body)


def _decode(text: bytes | str) -> Json:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        raise _InvalidAnswer("it was not JSON") from None


def _arguments_in(reply: bytes) -> Json:
    match _decode(reply):
        case {
            "choices": [
                {"message": {"tool_calls": [{"function": {"name": name, "arguments": given}}, *_]}},
                *_,
            ]
        } if name == _ANSWER:
            return _decode(given) if isinstance(given, str) else given
    raise _InvalidAnswer(f"it did not call `{_ANSWER}`")


async def _answer(arguments: Json, schema: JsonObject) -> Json:
    if problem := json_problem(arguments):
        raise _InvalidAnswer(f"it {problem}")
    if problems := await child_process.violations(schema, arguments):
        raise _InvalidAnswer("; ".join(problems))
    return arguments
