"""A small agent on the protocol's Python SDK, which does what its instruction's one word says."""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

import acp
from acp import schema


class Agent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        self.workspace = Path(cwd)
        return schema.NewSessionResponse(session_id="s1")

    async def cancel(self, session_id, **_):
        print("got session/cancel", file=sys.stderr, flush=True)

    async def say(self, *chunks):
        for chunk in chunks:
            content = schema.TextContentBlock(type="text", text=chunk)
            await self.client.session_update("s1", schema.AgentMessageChunk(content=content))

    async def prompt(self, session_id, prompt, **_):
        (self.workspace / "a.txt").write_text("new\n")
        word = prompt[0].text.split()[1]
        if word == "ignore":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            (self.workspace / "started").touch()
            await asyncio.Event().wait()
        await self.say("First I ", "look.")
        await self.client.session_update("s1", schema.ToolCallStart(tool_call_id="t1", title="ls"))
        await self.say("I have ", os.environ.get("GREETING", "finished"), ".")
        return schema.PromptResponse(stop_reason=word)


asyncio.run(acp.run_agent(Agent()))
time.sleep(100)  # Many agents outlive their input.
