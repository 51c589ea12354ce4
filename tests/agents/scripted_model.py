"""A language model on loopback that speaks OpenAI's chat protocol, and says what it was told to."""

import asyncio
import json

from aiohttp import web


def say(text):
    return {"role": "assistant", "content": text}


def call(tool, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": function}]}


HANG = object()


class ScriptedModel:
    """Each step of `script` is a message, an HTTP status or HANG (until `released`). The last repeats."""

    def __init__(self, key):
        self.key = key
        self.script = []
        self.requests = []
        self.late_reply = 503
        self.released = asyncio.Event()
        self.app = web.Application(client_max_size=2**24)
        self.app.add_routes([web.post("/v1/chat/completions", self._complete)])

    async def _complete(self, request):
        body = await request.json()
        self.requests.append(body)
        step = self.script[min(len(self.requests), len(self.script)) - 1]
        if request.headers.get("Authorization") != f"Bearer {self.key}":
            step = 401
        if step is HANG:
            await self.released.wait()
            step = self.late_reply
        if isinstance(step, int):
            return web.json_response({"error": {"message": f"scripted {step}"}}, status=step)
        calls = [c | {"index": 0, "id": f"call_{len(self.requests)}"} for c in step.get("tool_calls", [])]
        message = step | {"tool_calls": calls} if calls else step
        finish = "tool_calls" if calls else "stop"
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        envelope = {"id": f"reply-{len(self.requests)}", "created": 1, "model": body["model"]}
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return web.json_response(
                envelope | {"object": "chat.completion", "choices": [choice], "usage": usage}
            )
        chunks = [
            {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage},
        ]
        frames = [json.dumps(envelope | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
        text = "".join(f"data: {frame}\n\n" for frame in [*frames, "[DONE]"])
        return web.Response(text=text, content_type="text/event-stream")
