"""Hands a job to a Goose server, and says whether it is known to have stopped."""

import asyncio
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError

from memind_orchestrator.worker.adapters import goose
from memind_orchestrator.worker.adapters.acp_session import AcpSession, ProtocolError
from memind_orchestrator.worker.adapters.goose_acp import HttpTransport
from memind_orchestrator.worker.adapters.goose_rest import RestSession
from memind_orchestrator.worker.adapters.goose_server import GoosedSettings, GooseServer
from memind_orchestrator.worker.adapters.prompt import prompt
from memind_orchestrator.worker.adapters.turn import Turn
from memind_orchestrator.worker.assignment import MODEL_FAILED, JobEnded, Result, job_failure
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.isolation.sandbox import Sandbox, untrusted_config

# Both protocols send keep-alives, so a minute of silence means that the link is dead.
TIMEOUT = aiohttp.ClientTimeout(total=None, connect=10, sock_read=60)
MIN_SECONDS_TO_STOP = 3.0
SECONDS_TO_CLOSE = 2.0
LINK_ERRORS = (aiohttp.ClientError, ConnectionError, TimeoutError)
MALFORMED = (ProtocolError, HttpProcessingError, ValueError, LookupError, TypeError)


class Goosed:
    Settings = GoosedSettings
    fenced = False

    def __init__(self, settings: GoosedSettings, sandbox: Sandbox) -> None:
        self._settings = settings
        self._remote = {alias.lower(): path for alias, path in settings.remote_workspaces.items()}

    async def run(self, context: JobContext) -> Result:
        settings = self._settings
        if not settings.trust_workspace_config and context.workspace_has(goose.PLUGINS):
            raise untrusted_config(goose.PLUGINS)
        text = _with_inputs(context)
        turn = Turn(context, settings.approve_tools)
        pinned = settings.certificate_sha256
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=aiohttp.Fingerprint(bytes.fromhex(pinned)) if pinned else True
            ),
            headers={"X-Secret-Key": os.environ[settings.secret_key_env]},
            timeout=TIMEOUT,
        ) as http:
            session = self._session(GooseServer(http, settings.url, context.log), turn)
            try:
                result = await self._prompt(session, context, text) or _judge(turn)
            finally:
                await _stop_and_close(session, max(context.assignment.cancel_grace, MIN_SECONDS_TO_STOP))
        context.summary = turn.last_message
        if session.running:
            context.log.note("Goose did not confirm that it stopped, and may still be changing files")
        return replace(result, confirmed_stopped=not session.running)

    def _session(self, server: GooseServer, turn: Turn) -> AcpSession | RestSession:
        options = self._settings.model_dump(include={"provider", "model"}, exclude_none=True)
        if self._settings.protocol == "rest":
            return RestSession(server, turn, options)
        return AcpSession(HttpTransport(server), turn, options)

    def _directory(self, context: JobContext) -> PurePath:
        """The folder to work in, as the server sees it."""
        if self._settings.in_place:
            return self._remote.get(context.assignment.workspace.lower(), context.workspace)
        if self._settings.remote_copies and context.copies_dir:
            return self._settings.remote_copies / context.workspace.relative_to(context.copies_dir)
        return context.workspace

    async def _prompt(
        self, session: AcpSession | RestSession, context: JobContext, text: str
    ) -> Result | None:
        """None if Goose ended its turn normally."""
        directory = self._directory(context)
        try:
            await context.unless_stopped(session.prompt(str(directory), text))
        except JobEnded as ended:
            if str(ended):
                context.log.note(str(ended))
            return ended.result
        except aiohttp.ClientResponseError as error:
            if error.status in (401, 403):
                return Result("failed", "goose_unauthorized")
            return Result("failed", "goose_error", retryable=error.status >= 500 or error.status == 429)
        except LINK_ERRORS as error:
            context.log.note(f"{type(error).__name__}: {error}")
            return Result("failed", "goose_unreachable", retryable=True)
        except MALFORMED as error:
            context.log.note(f"{type(error).__name__}: {error}")
            return Result("failed", "goose_error")
        return None


def _judge(turn: Turn) -> Result:
    if turn.is_empty:
        return MODEL_FAILED
    return goose.model_error(turn.last_chunk) or goose.gave_up(turn.last_chunk) or turn.result()


async def _stop_and_close(session: AcpSession | RestSession, seconds: float) -> None:
    if session.running:
        with suppress(*LINK_ERRORS, *MALFORMED):
            await asyncio.wait_for(session.stop(), seconds)
    with suppress(*LINK_ERRORS):
        await asyncio.wait_for(session.close(), SECONDS_TO_CLOSE)


def _with_inputs(context: JobContext) -> str:
    """The server cannot see this machine's temporary files, so inputs travel in the message."""
    text = prompt(context.assignment)
    for name, content in context.assignment.inputs:
        try:
            text += f"\nInput {name!r}:\n{content.decode()}\n"
        except UnicodeDecodeError:
            raise job_failure(
                "invalid_input", f"Goose takes only UTF-8 text, and input {name!r} is not"
            ) from None
    return text
