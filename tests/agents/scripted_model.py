"""A language model on loopback that says what it was told to, in OpenAI's and Anthropic's wire formats."""

import asyncio
import json
import time
from dataclasses import dataclass

from aiohttp import web

INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 10, 4, 5
"""What each reply reports. The cached tokens are among the input tokens."""

HANG = object()
"""No reply until `released` is set, and then `late_reply`."""
BREAK = object()
"""The connection is cut in the middle of the reply."""
PAUSE = object()
"""A stream stops before its last event, until `released` is set."""


@dataclass
class Status:
    code: int
    retry_after: int | None = None


def say(text):
    return {"role": "assistant", "content": text}


def call(tool, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": function}]}


class ScriptedModel:
    """Each step of `script` is a message, an HTTP status, HANG, BREAK or PAUSE. The last repeats."""

    def __init__(self, key):
        self.key = key
        self.script = []
        self.requests = []
        self.request_times = []
        self.replies = 0
        self.late_reply = 503
        self.released = asyncio.Event()
        self.app = web.Application(client_max_size=2**24)
        self.app.add_routes(web.post(path, self._answer) for path in FORMATS)

    @property
    def reported(self):
        """The input and output tokens of all replies together."""
        return self.replies * INPUT_TOKENS, self.replies * OUTPUT_TOKENS

    async def _answer(self, request):
        body = await request.json()
        self.requests.append(body)
        self.request_times.append(time.monotonic())
        number = len(self.requests)
        step = self.script[min(number, len(self.script)) - 1]
        if not self._is_authorized(request):
            step = 401
        if step is HANG:
            await self.released.wait()
            step = self.late_reply
        if isinstance(step, int | Status):
            return _error(step if isinstance(step, Status) else Status(step))
        message = say("Let me think about that.") if step in (BREAK, PAUSE) else step
        whole, events = FORMATS[request.path](body, message, number)
        if body.get("stream"):
            parts, media_type = [_frame(event) for event in events], "text/event-stream"
        else:
            parts, media_type = [json.dumps(whole).encode()], "application/json"
        response = web.StreamResponse(headers={"Content-Type": media_type})
        await response.prepare(request)
        if step is BREAK:
            await response.write(b"".join(parts[: len(parts) // 3 + 1])[: None if parts[1:] else 20])
            request.transport.close()
            return response
        self.replies += 1
        for part in parts[:-1]:
            await response.write(part)
        if step is PAUSE:
            await self.released.wait()
        await response.write_eof(parts[-1])
        return response

    def _is_authorized(self, request):
        if request.path == "/v1/messages":
            return request.headers.get("x-api-key") == self.key
        return request.headers.get("Authorization") == f"Bearer {self.key}"


def _error(status):
    headers = {"Retry-After": str(status.retry_after)} if status.retry_after else {}
    error = {"type": "api_error", "message": f"scripted {status.code}"}
    return web.json_response({"type": "error", "error": error}, status=status.code, headers=headers)


def _frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _chat_completion(body, message, number):
    calls = [each | {"index": 0, "id": f"call_{number}"} for each in message.get("tool_calls", [])]
    message = message | {"tool_calls": calls} if calls else message
    finish = "tool_calls" if calls else "stop"
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    envelope = {"id": f"reply-{number}", "created": 1, "model": body["model"]}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    chunks = [
        {"choices": [{"index": 0, "delta": {"role": "assistant"}, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
    ]
    if body.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    events = [envelope | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]
    return envelope | {"object": "chat.completion", "choices": [choice], "usage": usage}, [*events, "[DONE]"]


def _response(body, message, number):
    if calls := message.get("tool_calls"):
        item = {"type": "function_call", "call_id": f"call_{number}"} | calls[0]["function"]
        delta = {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
    else:
        text = {"type": "output_text", "text": message["content"], "annotations": []}
        item = {"type": "message", "role": "assistant", "content": [text]}
        delta = {"type": "response.output_text.delta", "content_index": 0, "delta": message["content"]}
    item |= {"id": f"item_{number}", "status": "completed"}
    usage = {
        "input_tokens": INPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "output_tokens": OUTPUT_TOKENS,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    envelope = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": body["model"]}
    whole = envelope | {"status": "completed", "output": [item], "usage": usage, "error": None}
    events = [
        {"type": "response.created", "response": envelope | {"status": "in_progress", "output": []}},
        delta | {"item_id": item["id"], "output_index": 0},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [event | {"sequence_number": index} for index, event in enumerate(events)]


def _message(body, message, number):
    if calls := message.get("tool_calls"):
        function, stop = calls[0]["function"], "tool_use"
        empty = {"type": "tool_use", "id": f"toolu_{number}", "name": function["name"], "input": {}}
        block = empty | {"input": json.loads(function["arguments"])}
        delta = {"type": "input_json_delta", "partial_json": function["arguments"]}
    else:
        empty, stop = {"type": "text", "text": ""}, "end_turn"
        block = empty | {"text": message["content"]}
        delta = {"type": "text_delta", "text": message["content"]}
    usage = {
        "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
        "cache_read_input_tokens": CACHED_TOKENS,
        "cache_creation_input_tokens": 0,
        "output_tokens": OUTPUT_TOKENS,
    }
    envelope = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": body["model"]}
    start = envelope | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]
    return envelope | {"content": [block], "stop_reason": stop, "usage": usage}, events


FORMATS = {"/v1/chat/completions": _chat_completion, "/v1/responses": _response, "/v1/messages": _message}
