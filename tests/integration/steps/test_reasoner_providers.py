"""Reason nodes, against local endpoints that answer as OpenAI, Anthropic and Ollama document for chat completions."""

import asyncio
import time
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from memind_orchestrator.worker.steps.reasoner import Reasoner
from memind_schemas.plan.steps import AskModel, StepSucceeded

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
KEY = "sk-0123456789abcdef"
TWO = StepSucceeded({"n": 2})


def completion(content=None, **message):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content, **message},
        "finish_reason": "stop",
    }
    return web.json_response({"id": "chatcmpl-1", "object": "chat.completion", "choices": [choice]})


def error(status, kind, message, code=None, **headers):
    body = {"error": {"message": message, "type": kind, "param": None, "code": code}}
    return web.json_response(body, status=status, headers=headers)


def openai(request):
    """Obeys a forced tool call."""
    function = {"name": request["tool_choice"]["function"]["name"], "arguments": '{"n":2}'}
    return completion(refusal=None, tool_calls=[{"id": "call_1", "type": "function", "function": function}])


def anthropic_thinking(request):
    """Refuses a forced tool call, and ignores `response_format`, so only the prompt can give the schema."""
    if "tool_choice" in request:
        return error(
            400, "invalid_request_error", "Thinking may not be enabled when tool_choice forces tool use."
        )
    told = '"required":["n"]' in request["messages"][0]["content"]
    return completion('Here it is:\n```json\n{"n": 2}\n```' if told else "Two.")


def ollama(request):
    """Ignores `tool_choice`, and obeys `response_format`."""
    constrained = request.get("response_format", {}).get("json_schema", {}).get("schema") == SCHEMA
    return completion('{"n": 2}' if constrained else "Two.")


def ollama_without_tools(request):
    return (
        error(400, "invalid_request_error", "a-model does not support tools")
        if "tools" in request
        else ollama(request)
    )


@asynccontextmanager
async def endpoint(provider, *first_replies):
    """Yields a reasoner, and the time of each request. `first_replies` come before the provider's own."""
    replies, times = list(first_replies), []

    async def complete(request):
        times.append(time.monotonic())
        assert request.headers["Authorization"] == f"Bearer {KEY}"
        return replies.pop(0) if replies else provider(await request.json())

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    async with TestServer(app) as server, aiohttp.ClientSession() as session:
        yield Reasoner(session, str(server.make_url("/v1")), KEY, backoff=0), times


def question(max_attempts=1):
    return AskModel("a-model", "How many?", SCHEMA, max_attempts)


@pytest.mark.parametrize(
    ("provider", "attempts", "requests"),
    [(openai, 1, 1), (anthropic_thinking, 1, 2), (ollama_without_tools, 1, 2), (ollama, 2, 2)],
)
async def test_each_provider_answers_and_its_way_is_remembered(perform, provider, attempts, requests):
    async with endpoint(provider) as (reasoner, times):
        assert (await perform(question(attempts), reasoner=reasoner), len(times)) == (TWO, requests)
        assert (await perform(question(), reasoner=reasoner), len(times)) == (TWO, requests + 1)


async def test_a_node_with_one_attempt_succeeds_when_it_is_resumed_on_ollama(perform):
    async with endpoint(ollama) as (reasoner, _):
        assert (await perform(question(), reasoner=reasoner)).code == "output_schema_violation"
        assert await perform(question(), reasoner=reasoner) == TWO


async def test_a_busy_endpoint_is_waited_for_and_costs_no_attempt(perform):
    limited = error(429, "rate_limit_error", "Slow down.", **{"retry-after": "1"})
    overloaded = (error(529, "overloaded_error", "Overloaded") for _ in range(3))
    async with endpoint(openai, limited, *overloaded) as (reasoner, times):
        assert await perform(question(), reasoner=reasoner) == TWO
    assert times[1] - times[0] > 0.99


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (
            lambda: error(429, "insufficient_quota", "You exceeded your quota."),
            "429: You exceeded your quota.",
        ),
        (lambda: error(429, "error", "No credit.", "credit_balance_exhausted"), "429: No credit."),
        (lambda: error(429, "requests", "Limit.", **{"Retry-After": "3600"}), "Limit. (try again in 3600 s)"),
        (lambda: error(401, "invalid_request_error", f"Incorrect API key: {KEY}"), "401: Incorrect API key"),
        (lambda: error(404, "api_error", 'model "a-model" not found'), '404: model "a-model" not found'),
        (lambda: completion(refusal="I cannot help."), "the model refused: I cannot help."),
    ],
)
async def test_what_waiting_cannot_cure_fails_at_once_with_the_endpoints_message(perform, reply, message):
    async with endpoint(openai, reply()) as (reasoner, times):
        failed = await perform(question(3), reasoner=reasoner)
    assert (failed.code, len(times)) == ("model_error", 1)
    assert message in failed.message
    assert KEY not in failed.message


@pytest.mark.parametrize(("status", "requests"), [(400, 3), (529, 11)])
async def test_an_endpoint_that_always_refuses_is_given_up(perform, status, requests):
    async with endpoint(lambda request: error(status, "error", "No.")) as (reasoner, times):
        assert f"{status}: No." in (await perform(question(3), reasoner=reasoner)).message
    assert len(times) == requests


async def test_https_proxy_is_honoured(perform, monkeypatch):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readline())
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as proxy, aiohttp.ClientSession() as session:
        for name in ("https_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        failed = await perform(question(), reasoner=Reasoner(session, "https://model.invalid/v1"))
    assert asked == [b"CONNECT model.invalid:443 HTTP/1.1\r\n"]
    assert "through the proxy" in failed.message
