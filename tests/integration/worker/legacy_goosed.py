"""A server that follows the description of goosed's REST protocol. It is not goosed."""

import asyncio
import json

from aiohttp import web

PING_INTERVAL = 0.5
FINISH = {"type": "Finish", "reason": "stop", "token_state": {}}
BODIES = {
    "/agent/start": {"working_dir"},
    "/agent/update_provider": {"session_id", "provider", "model"},
    "/agent/resume": {"session_id", "load_model_and_extensions"},
    "/agent/stop": {"session_id"},
    "/action-required/tool-confirmation": {"id", "sessionId", "action"},
    "/reply": {"session_id", "user_message"},
}


def message(*content):
    return {"type": "Message", "message": {"role": "assistant", "content": content}, "token_state": {}}


def text(words):
    return message({"type": "text", "text": words})


class LegacyGoosed:
    def __init__(self, secret_key):
        self.secret_key = secret_key
        self.frames = []
        self.hangs = False
        self.statuses = {}
        self.calls = {}
        self.disconnected = False
        self.app = web.Application()
        self.app.add_routes([web.post(path, self.handle) for path in BODIES])

    async def handle(self, request):
        if request.headers.get("X-Secret-Key") != self.secret_key:
            raise web.HTTPUnauthorized
        body = self.calls[request.path] = await request.json()
        if body.keys() != BODIES[request.path] or body.get("session_id", "s1") != "s1":
            raise web.HTTPUnprocessableEntity
        if request.path == "/reply":
            return await self.reply(request)
        return web.json_response({"id": "s1"}, status=self.statuses.get(request.path, 200))

    async def reply(self, request):
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        try:
            for frame in self.frames:
                await stream.write(f"data: {json.dumps(frame)}\n\n".encode())
            while self.hangs:
                await stream.write(b'data: {"type": "Ping"}\n\n')
                await asyncio.sleep(PING_INTERVAL)
        except (ConnectionError, asyncio.CancelledError):
            self.disconnected = True
        return stream
