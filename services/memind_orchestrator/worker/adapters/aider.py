"""Runs Aider on one instruction, and works out whether it really succeeded."""

import asyncio
import json
import os
import re
import shutil
from pathlib import Path
from typing import Self

from pydantic import JsonValue, model_validator

from memind_orchestrator.worker.adapters import aider_history
from memind_orchestrator.worker.adapters.prompt import prompt
from memind_orchestrator.worker.assignment import (
    MODEL_FAILED,
    SUCCEEDED,
    Result,
    job_failure,
)
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.isolation.sandbox import Sandbox
from memind_orchestrator.worker.model_endpoint import ModelEndpoint
from memind_orchestrator.worker.settings import AgentSettings, Program

UNATTENDED = (
    "--yes-always",
    "--no-pretty",
    "--no-fancy-input",
    "--no-analytics",
    "--no-check-update",
    "--no-show-release-notes",
    "--no-show-model-warnings",
    "--no-detect-urls",
    "--disable-playwright",
    "--no-suggest-shell-commands",
    "--no-auto-lint",
    "--no-auto-test",
    "--no-auto-commits",
    "--no-dirty-commits",
    "--no-gitignore",
    "--max-chat-history-tokens=1000000",  # avoids paying to summarise a finished chat
)
ENV = {
    "BROWSER": "/bin/true",  # --yes-always also accepts offers to open a page
    "COLUMNS": "100000",  # a wrapped line could split a secret
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "PYTHON_DOTENV_DISABLED": "1",
    "PYTHONUNBUFFERED": "1",
}
RESEND_EDITS = (
    "\nIf files are added to the chat after a reply, its edits were not applied: send them again.\n"
)
MAP_CACHE = ".aider.tags.cache.v4"
# These load commands, redirect the model, or (the cache) are unpickled.
WORKSPACE_CONFIG = (".aider.conf.yml", ".aider.model.settings.yml", ".aider.model.metadata.json", MAP_CACHE)
MAX_NAMED_FILES = 50


class AiderSettings(AgentSettings):
    program: Program = "aider"
    edit_format: str | None = None
    stream: bool = False
    model_settings: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies it)

    @model_validator(mode="after")
    def _edit_format_can_be_checked(self) -> Self:
        chosen = self.edit_format or self.model_settings.get("edit_format")
        if chosen and str(chosen) not in aider_history.PROPOSED_EDIT:
            raise ValueError(aider_history.unchecked_format(str(chosen)))
        return self


class Aider:
    Settings = AiderSettings
    fenced = True

    def __init__(self, settings: AiderSettings, sandbox: Sandbox) -> None:
        self._settings = settings
        self._launcher = sandbox.prepare(settings.program, settings)

    async def run(self, context: JobContext) -> Result:
        if not (context.workspace / ".git").is_dir():
            raise job_failure(
                "not_a_repository", "Aider needs a workspace that is a git repository; run git init"
            )

        def on_line(line: str) -> None:
            if line.startswith(("Applied edit to ", "Retrying in ", "Tokens: ")):
                context.progress(line)

        named = await asyncio.to_thread(_files_named, context.assignment.instruction, context.workspace)
        # Given a file of a nested repository, Aider starts again there, and loads that one's configuration.
        folders = sorted({Path(), *(folder for name in named for folder in Path(name).parents)})
        roots = [folder for folder in folders if context.workspace_has(str(folder / ".git"))]
        config = [str(root / name) for root in roots for name in WORKSPACE_CONFIG]
        new_caches = [root / MAP_CACHE for root in roots if not context.workspace_has(str(root / MAP_CACHE))]
        try:
            status = await self._launcher.run(
                context,
                [
                    *self._arguments(context),
                    *(f"--file={context.program_workspace / name}" for name in named),
                ],
                env=ENV | _private_git(context),
                model_env=_model_env,
                on_line=on_line,
                hidden=() if self._settings.trust_workspace_config else config,
            )
        finally:
            for cache in new_caches:
                shutil.rmtree(context.workspace / cache, ignore_errors=True)
        if status != 0:
            context.log.note(f"exit status {status}")
            return Result("failed", "agent_crashed")
        aider_history.check_edits(context.read_back(context.home / "chat.md"))
        # Aider logs this event only when the model answers, so it reveals a failure that the gateway missed.
        sends = re.findall(
            rb'"event": ?"(message_send\w*)"', context.read_back(context.home / "events.jsonl")
        )
        return SUCCEEDED if sends[-1:] == [b"message_send"] else MODEL_FAILED

    def _arguments(self, context: JobContext) -> list[str]:
        message = context.place("instruction.txt", (prompt(context.assignment) + RESEND_EDITS).encode())
        return [
            *UNATTENDED,
            # By default it picks other models for some work, which the gateway would refuse.
            *(f"--{role}={self._settings.model}" for role in ("model", "weak-model", "editor-model")),
            "--stream" if self._settings.stream else "--no-stream",
            *self._model_settings(context),
            *([f"--edit-format={self._settings.edit_format}"] if self._settings.edit_format else []),
            f"--message-file={message}",
            f"--analytics-log={context.home}/events.jsonl",
            f"--chat-history-file={context.home}/chat.md",
            f"--input-history-file={context.home}/input",
            *(f"--read={path}" for path in context.place_inputs()),
        ]

    def _model_settings(self, context: JobContext) -> list[str]:
        if not self._settings.model_settings:
            return []
        entry = self._settings.model_settings | {"name": self._settings.model}
        return [f"--model-settings-file={context.place('model-settings.yml', json.dumps([entry]).encode())}"]


def _model_env(model: ModelEndpoint) -> dict[str, str]:
    provider = model.provider.upper().removesuffix("_CHAT")
    env = {f"{provider}_API_KEY": model.key, f"{provider}_API_BASE": model.base_url}
    return {name: value for name, value in env.items() if value}


def _private_git(context: JobContext) -> dict[str, str]:
    """Aider reads the real repository itself, but stages files and sets an identity by running git.

    Those runs get a throwaway repository, so they neither write the real one nor obey its configuration.
    """
    for folder in ("objects", "refs"):
        (context.home / "git" / folder).mkdir(parents=True)
    (context.home / "git" / "HEAD").write_text("ref: refs/heads/main\n")
    (context.home / ".gitconfig").write_text("[user]\nname = Aider\nemail = aider@localhost\n")
    return {"GIT_DIR": str(context.home / "git"), "GIT_WORK_TREE": str(context.program_workspace)}


def _files_named(instruction: str, workspace: Path) -> list[str]:
    """Aider notices only tracked files by itself, and an earlier job's new files are not tracked yet."""
    words = dict.fromkeys(word.rstrip(".") for word in re.findall(r"[\w./-]+", instruction))
    paths = (f"{workspace}/{word}" for word in words if not word.startswith(".git/"))
    files = (p for p in paths if os.path.isfile(p) and os.path.realpath(p) == p)  # noqa: PTH113
    return [os.path.relpath(file, workspace) for file in files][:MAX_NAMED_FILES]
