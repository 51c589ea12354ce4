"""Runs OpenHands headless on one instruction, and works out whether it really finished."""

import json
from contextlib import suppress

from pydantic import Field, JsonValue

from memind_orchestrator.worker.adapters.prompt import prompt
from memind_orchestrator.worker.assignment import MODEL_FAILED, SUCCEEDED, Result
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.isolation.sandbox import Sandbox
from memind_orchestrator.worker.model_endpoint import ModelEndpoint
from memind_orchestrator.worker.settings import AgentSettings, Program

ENV = {
    # At start-up it clones skills from the internet, and has no switch for that.
    "GIT_ALLOW_PROTOCOL": "file",
    "SHELL": "/bin/sh",  # or its tmux starts the login shell, which for a service account is nologin
    "COLUMNS": "1000",  # a wrapped line could split a secret
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_COLOR": "1",
    "OPENHANDS_SUPPRESS_BANNER": "1",
    "PYTHONUNBUFFERED": "1",
}
# Hooks run at start-up; skills and sub-agents can embed commands.
WORKSPACE_CONFIG = (
    ".agents/agents",
    ".agents/skills",
    ".openhands/agents",
    ".openhands/hooks.json",
    ".openhands/microagents",
    ".openhands/skills",
)


class OpenHandsSettings(AgentSettings):
    program: Program = "openhands"
    model_attempts: int = Field(default=5, ge=1)
    model_settings: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies it)


class OpenHands:
    Settings = OpenHandsSettings
    fenced = True

    def __init__(self, settings: OpenHandsSettings, sandbox: Sandbox) -> None:
        self._settings = settings
        self._launcher = sandbox.prepare(settings.program, settings)

    async def run(self, context: JobContext) -> Result:
        errors: list[str] = []
        final_messages: list[str] = []

        def on_line(line: str) -> None:
            match _parse(line) if line.startswith("{") else None:
                case {"kind": "ActionEvent", "tool_name": "finish", "action": {"message": str(text)}}:
                    final_messages.append(text)
                case {"kind": "ActionEvent", "tool_name": str(tool)}:
                    context.progress(f"using {tool}")
                case {"kind": "ConversationErrorEvent", "code": str(code)}:
                    errors.append(code)

        self._write_agent_settings(context)
        message = context.place(
            "instruction.txt", prompt(context.assignment, context.place_inputs()).encode()
        )
        status = await self._launcher.run(
            context,
            ["--headless", "--json", "--override-with-envs", f"--file={message}"],
            env=ENV | self._env(context),
            model_env=self._model_env,
            on_line=on_line,
            cwd=context.home,  # It loads the .env of the directory that it starts in.
            hidden=() if self._settings.trust_workspace_config else WORKSPACE_CONFIG,
        )
        if final_messages:
            context.summary = final_messages[-1]
        if status != 0:
            context.log.note(f"exit status {status}")
            return Result("failed", "agent_crashed")
        return _judge(context, errors)

    def _env(self, context: JobContext) -> dict[str, str]:
        return {
            "OPENHANDS_WORK_DIR": str(context.program_workspace),
            "TMUX_TMPDIR": str(context.home),  # The socket's name is fixed, so jobs would share a server.
        }

    def _model_env(self, model: ModelEndpoint) -> dict[str, str]:
        # It does not start without a key, even where requests are signed instead.
        env = {"LLM_MODEL": self._settings.model, "LLM_API_KEY": model.key or "unused"}
        return env | ({"LLM_BASE_URL": model.base_url} if model.base_url else {})

    def _write_agent_settings(self, context: JobContext) -> None:
        """Write OpenHands' default agent with our model settings, which it reads only from this file."""
        llm = self._settings.model_settings | {
            "model": self._settings.model,
            "num_retries": self._settings.model_attempts,
        }
        agent = {
            "kind": "Agent",
            "llm": llm | {"usage_id": "agent"},
            "system_prompt_kwargs": {"cli_mode": True},
            "condenser": {
                "kind": "LLMSummarizingCondenser",
                "llm": llm | {"usage_id": "condenser"},
                "max_size": 80,
                "keep_first": 4,
            },
        }
        (context.home / ".openhands").mkdir()
        (context.home / ".openhands" / "agent_settings.json").write_text(json.dumps(agent))


def _judge(context: JobContext, errors: list[str]) -> Result:
    """Read the outcome from OpenHands' saved state, because it exits with 0 even when it is stuck."""
    saved = next(context.home.glob(".openhands/conversations/*/base_state.json"), None)
    match saved and _parse(context.read_back(saved)):
        case {"execution_status": "finished"}:
            return SUCCEEDED
        case {"execution_status": "stuck"}:
            return Result("failed", "agent_stuck")
    if "MaxIterationsReached" in errors or not errors:
        return Result("failed", "agent_unfinished")
    return MODEL_FAILED


def _parse(text: str | bytes) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None
