"""Hands a job to a Goose server, and says whether it is known to have stopped."""

import asyncio
import os
from contextlib import suppress
from dataclasses import replace

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError

from memind_orchestrator.worker.adapters.goose_acp import AcpTurn
from memind_orchestrator.worker.adapters.goose_rest import RestTurn
from memind_orchestrator.worker.adapters.goose_turn import GoosedSettings, ProtocolError
from memind_orchestrator.worker.adapters.prompt import prompt
from memind_orchestrator.worker.assignment import JobEnded, Result, refusal
from memind_orchestrator.worker.sandbox import Sandbox, untrusted_config
from memind_orchestrator.worker.task import Task

# Both protocols send keep-alives, so a minute of silence means that the link is dead.
TIMEOUT = aiohttp.ClientTimeout(total=None, connect=10, sock_read=60)
LEAST_TIME_TO_HALT = 3.0
TIME_TO_CLOSE = 2.0
# A plug-in's hooks are shell commands that Goose runs by itself.
PLUGINS = ".agents/plugins"
LINK_ERRORS = (aiohttp.ClientError, TimeoutError)
MALFORMED = (ProtocolError, HttpProcessingError, ValueError, LookupError, TypeError)


class Goosed:
    Settings = GoosedSettings
    fenced = False

    def __init__(self, settings: GoosedSettings, sandbox: Sandbox) -> None:
        self._settings = settings
        self._remote = {alias.lower(): path for alias, path in settings.remote_workspaces.items()}

    async def run(self, task: Task) -> Result:
        settings = self._settings
        if not settings.trust_workspace_config and task.workspace_has(PLUGINS):
            raise untrusted_config(PLUGINS)
        text = _with_inputs(task)
        pinned = settings.certificate_sha256
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=aiohttp.Fingerprint(bytes.fromhex(pinned)) if pinned else True
            ),
            headers={"X-Secret-Key": os.environ[settings.secret_key_env]},
            timeout=TIMEOUT,
        ) as http:
            turn = (AcpTurn if settings.protocol == "acp" else RestTurn)(http, settings, task)
            try:
                result = await self._play(turn, task, text)
            finally:
                await _wind_up(turn, max(task.assignment.cancel_grace, LEAST_TIME_TO_HALT))
        if turn.running:
            task.log.note("Goose did not confirm that it stopped, and may still be changing the workspace")
        return replace(result, confirmed_stopped=not turn.running)

    async def _play(self, turn: AcpTurn | RestTurn, task: Task, text: str) -> Result:
        directory = self._remote.get(task.assignment.workspace.lower(), task.workspace)
        try:
            return await task.unless_stopped(turn.play(str(directory), text))
        except JobEnded as ended:
            if str(ended):
                task.log.note(str(ended))
            return ended.result
        except aiohttp.ClientResponseError as error:
            if error.status in (401, 403):
                return Result("failed", "goose_unauthorized")
            return Result("failed", "goose_error", retryable=error.status >= 500 or error.status == 429)
        except LINK_ERRORS as error:
            task.log.note(f"{type(error).__name__}: {error}")
            return Result("failed", "goose_unreachable", retryable=True)
        except MALFORMED as error:
            task.log.note(f"{type(error).__name__}: {error}")
            return Result("failed", "goose_error")


async def _wind_up(turn: AcpTurn | RestTurn, seconds: float) -> None:
    if turn.running:
        with suppress(*LINK_ERRORS, *MALFORMED):
            await asyncio.wait_for(turn.halt(), seconds)
    with suppress(*LINK_ERRORS):
        await asyncio.wait_for(turn.close(), TIME_TO_CLOSE)


def _with_inputs(task: Task) -> str:
    """The server cannot see this machine's temporary files, so inputs travel in the message."""
    text = prompt(task.assignment.instruction)
    for name, content in task.assignment.inputs:
        try:
            text += f"\nInput {name!r}:\n{content.decode()}\n"
        except UnicodeDecodeError:
            raise refusal(
                "invalid_input", f"Goose takes only UTF-8 text, and input {name!r} is not"
            ) from None
    return text
