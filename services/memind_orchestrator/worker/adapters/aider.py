"""Runs Aider on one instruction, and works out whether it really succeeded."""

import asyncio
import os
import re
import shutil
from pathlib import Path

from memind_orchestrator.worker.adapters.prompt import prompt
from memind_orchestrator.worker.assignment import (
    MODEL_FAILED,
    MODEL_UNAUTHORIZED,
    SUCCEEDED,
    Result,
    job_failure,
)
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.isolation.sandbox import Sandbox
from memind_orchestrator.worker.settings import AgentSettings, Program

UNATTENDED = (
    "--yes-always",
    "--no-stream",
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
)
ENV = {
    "BROWSER": "/bin/true",  # --yes-always also accepts offers to open a page
    "COLUMNS": "100000",  # a wrapped line could split a secret
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "PYTHON_DOTENV_DISABLED": "1",
    "PYTHONUNBUFFERED": "1",
}
MAP_CACHE = ".aider.tags.cache.v4"
# These load commands, redirect the model, or (the cache) are unpickled.
WORKSPACE_CONFIG = (".aider.conf.yml", ".aider.model.settings.yml", ".aider.model.metadata.json", MAP_CACHE)
# Aider exits with 0 after each of these.
FAILURES = {
    re.compile(r"litellm\.(Authentication|PermissionDenied)Error"): MODEL_UNAUTHORIZED,
    re.compile(r"Empty response received from LLM"): MODEL_FAILED,
    re.compile(r"Model \S+ has hit a token limit"): Result("failed", "token_limit"),
    re.compile(
        r"Only \d+ reflections allowed|Unable to (create|write) |Skipping edits to |Cmd\('git'\) failed"
    ): (Result("failed", "edit_failed")),
}
MAX_NAMED_FILES = 50


class AiderSettings(AgentSettings):
    program: Program = "aider"
    edit_format: str | None = None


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
        failures: list[Result] = []

        def on_line(line: str) -> None:
            failures.extend(result for sign, result in FAILURES.items() if sign.match(line))
            if line.startswith(("Applied edit to ", "Retrying in ", "Tokens: ")):
                context.progress(line)

        named = await asyncio.to_thread(_files_named, context.assignment.instruction, context.workspace)
        had_cache = context.workspace_has(MAP_CACHE)
        try:
            status = await self._launcher.run(
                context,
                [
                    *self._arguments(context),
                    *(f"--file={context.program_workspace / name}" for name in named),
                ],
                env=ENV | self._model_env() | _private_git(context),
                on_line=on_line,
                hidden=() if self._settings.trust_workspace_config else WORKSPACE_CONFIG,
            )
        finally:
            if not had_cache:
                shutil.rmtree(context.workspace / MAP_CACHE, ignore_errors=True)
        if status != 0:
            context.log.note(f"exit status {status}")
            return Result("failed", "agent_crashed")
        if failures:
            return failures[0]
        # The event log is written even with analytics off, and only an answered request ends in this event.
        sends = re.findall(
            rb'"event": ?"(message_send\w*)"', context.read_back(context.home / "events.jsonl")
        )
        return SUCCEEDED if sends[-1:] == [b"message_send"] else MODEL_FAILED

    def _arguments(self, context: JobContext) -> list[str]:
        message = context.place("instruction.txt", prompt(context.assignment).encode())
        return [
            *UNATTENDED,
            f"--model={self._settings.model}",
            *([f"--edit-format={self._settings.edit_format}"] if self._settings.edit_format else []),
            f"--message-file={message}",
            f"--analytics-log={context.home}/events.jsonl",
            f"--chat-history-file={context.home}/chat.md",
            f"--input-history-file={context.home}/input",
            *(f"--read={path}" for path in context.place_inputs()),
        ]

    def _model_env(self) -> dict[str, str]:
        provider = self._settings.model.partition("/")[0].upper().removesuffix("_CHAT")
        env = {f"{provider}_API_KEY": os.environ[self._settings.api_key_env]}
        if self._settings.base_url:
            env[f"{provider}_API_BASE"] = self._settings.base_url
        return env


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
