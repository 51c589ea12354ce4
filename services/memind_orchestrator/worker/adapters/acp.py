"""Runs an agent that speaks the Agent Client Protocol on its standard input and output."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from memind_orchestrator.worker.adapters import goose
from memind_orchestrator.worker.adapters.acp_session import AcpSession, ProtocolError
from memind_orchestrator.worker.adapters.acp_stdio import StdioTransport
from memind_orchestrator.worker.adapters.prompt import prompt
from memind_orchestrator.worker.adapters.turn import Turn
from memind_orchestrator.worker.assignment import JobEnded, Result, job_failure
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.isolation.sandbox import Sandbox
from memind_orchestrator.worker.model_endpoint import ModelEndpoint
from memind_orchestrator.worker.settings import AgentSettings, Argv, VariableName, WorkspacePath

SECONDS_TO_CANCEL = 1.0
SECONDS_TO_EXIT = 1.0
PLACEHOLDER = re.compile(r"\{(\w+)\}")
PLACEHOLDERS = ("base_url", "key", "name", "origin")
"""Attributes of `ModelEndpoint`."""


def _known_placeholders(template: str) -> str:
    for name in PLACEHOLDER.findall(template):
        if name not in PLACEHOLDERS:
            raise ValueError(f"{{{name}}} is not a placeholder; choose from {', '.join(PLACEHOLDERS)}")
    return template


class AcpSettings(AgentSettings):
    argv: Argv
    model_env: dict[VariableName, Annotated[str, AfterValidator(_known_placeholders)]] = Field(
        default_factory=dict
    )
    workspace_config: list[WorkspacePath] = Field(default_factory=list)
    approve_tools: bool = True
    max_output_mib: int = Field(default=256, ge=1)

    @model_validator(mode="after")
    def _workspace_config_is_known(self) -> Self:
        program = Path(self.argv[0]).name
        if not (
            program == "goose" or self.trust_workspace_config or "workspace_config" in self.model_fields_set
        ):
            raise ValueError(
                f"a workspace's files could make {program} run commands or call another model; list the paths "
                "that it takes settings from in workspace_config ([] if none), or set trust_workspace_config"
            )
        return self


class Acp:
    """Goose's variables and hidden files apply to every program, because a wrapper script may start Goose."""

    Settings = AcpSettings
    fenced = True

    def __init__(self, settings: AcpSettings, sandbox: Sandbox) -> None:
        self._settings = settings
        program, *self._arguments = settings.argv
        self._launcher = sandbox.prepare(program, settings)
        untrusted = (*goose.WORKSPACE_CONFIG, *settings.workspace_config)
        self._hidden = () if settings.trust_workspace_config else tuple(dict.fromkeys(untrusted))

    async def run(self, context: JobContext) -> Result:
        turn = Turn(context, self._settings.approve_tools)
        try:
            await self._take_turn(context, turn)
        finally:
            context.summary = turn.last_message or context.summary
        return goose.gave_up(turn.last_chunk) or turn.result()

    async def _take_turn(self, context: JobContext, turn: Turn) -> None:
        """Raises JobEnded unless the agent ends its turn normally. Either way, its processes are gone."""
        text = prompt(context.assignment, context.place_inputs())
        transport = StdioTransport(context.log, self._settings.max_output_mib)
        stdio = await transport.open()
        terminate = asyncio.Event()
        program = asyncio.create_task(
            self._launcher.run(
                context,
                self._arguments,
                env=goose.ENV,
                model_env=self._model_env,
                hidden=self._hidden,
                stdio=stdio,
                stop=terminate,
            )
        )
        try:
            ended = await _converse(AcpSession(transport, turn, options={}), context, text)
            await asyncio.wait([program], timeout=0 if context.assignment.stop.is_set() else SECONDS_TO_EXIT)
            terminate.set()
            status = await program  # If the gateway or the supervisor ended the job, this raises the cause.
        finally:
            if program.cancel():
                await asyncio.wait([program])
        match ended:
            case JobEnded():
                raise ended
            case ProtocolError():
                raise job_failure("protocol_error", str(ended))
            case ConnectionError():
                raise job_failure(
                    "agent_crashed", f"the agent left before its turn ended; exit status {status}"
                )

    def _model_env(self, model: ModelEndpoint) -> dict[str, str]:
        filled = {
            variable: PLACEHOLDER.sub(lambda found: getattr(model, found[1]), template)
            for variable, template in self._settings.model_env.items()
        }
        return model.variables() | goose.model_env(model) | filled


async def _converse(session: AcpSession, context: JobContext, text: str) -> Exception | None:
    """Gives the instruction, and then closes the agent's input. Returns the error that ended the turn, if any."""
    try:
        await context.unless_stopped(session.prompt(str(context.program_workspace), text))
    except (JobEnded, ProtocolError, ConnectionError) as error:
        if session.running and context.assignment.stop.is_set():
            with suppress(TimeoutError, ProtocolError, ConnectionError):
                await asyncio.wait_for(
                    session.stop(), min(SECONDS_TO_CANCEL, context.assignment.cancel_grace)
                )
        return error
    finally:
        await session.close()
    return None
