"""Runs a workspace's `verify` commands on an attempt's working copy."""

import asyncio
import os
import re
import shlex
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.isolation.sandbox import PATH, Launcher, Sandbox
from memind_orchestrator.worker.settings import AdapterSettings, CheckSettings, ProcessSettings
from memind_orchestrator.worker.workspace import literal_pattern
from memind_schemas.errors import SetupError
from memind_schemas.results import MAX_CHECK_NAME_CHARACTERS, CheckResult

Command = Sequence[str]

TEST_PATTERNS = (
    *("test", "tests", "spec", "__tests__", "__snapshots__", "testdata"),
    *("test_*", "tests.py", "*_test.*", "*_spec.*", "*.test.*", "*.spec.*"),
    *("conftest.py", "pytest.*", ".pytest.*", "tox.ini", "setup.cfg", "pyproject.toml"),
    *("package.json", "jest.config.*", "vitest.config.*", ".mocharc.*", ".rspec", "phpunit.xml*", "Makefile"),
)
"""The usual names of tests, and of the files that say which tests run. A workspace's `tests` come after these."""

# Used to start a program in the workspace, because its path resolves only inside the sandbox.
_ENV = "/usr/bin/env"
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*|(ba|da|z)?sh|node|tsx|bun|ruby|perl|php")
# After one of these, the interpreter's next argument is not a script that it runs.
_NO_SCRIPT_OPTIONS = frozenset({"-c", "-m", "-n", "-l", "--check", "--eval", "--test"})


class Checks:
    """Runs checks in one adapter's sandbox, without its secrets or its model."""

    def __init__(
        self, commands: Iterable[Command], adapter: AdapterSettings, settings: CheckSettings, sandbox: Sandbox
    ) -> None:
        """Raises SetupError if one of `commands` cannot be run here."""
        base = adapter if isinstance(adapter, ProcessSettings) else ProcessSettings()
        confined = ProcessSettings.model_construct(
            env=base.env | settings.env,
            read_only=[*base.read_only, *settings.read_only],
            network=base.network,
            limits=base.limits,
        )
        self._timeout = settings.timeout_seconds
        self._launchers: dict[str, Launcher] = {
            name: sandbox.prepare(_find(name, confined), confined) for name in {argv[0] for argv in commands}
        }

    async def run(self, commands: Iterable[Command], context: JobContext) -> list[CheckResult]:
        """Run the checks in order, until one fails. Their output goes to the context's log."""
        results = []
        for command in commands:
            results.append(result := await self._run(command, context))
            context.log.note(f"check {result.status.replace('_', ' ')}: {result.name}")
            if result.status != "passed":
                break
        return results

    async def _run(self, command: Command, context: JobContext) -> CheckResult:
        name = context.redact(shlex.join(command))[:MAX_CHECK_NAME_CHARACTERS]
        context.progress(f"checking: {name}")
        context.log.note(f"$ {name}")
        arguments = command if _is_in_workspace(command[0]) else command[1:]
        started, status = time.monotonic(), None
        try:
            async with asyncio.timeout(self._timeout):
                status = await self._launchers[command[0]].run(context, arguments, env={})
        except TimeoutError:
            context.log.note(f"killed after {self._timeout:g} seconds")
        duration_ms = round((time.monotonic() - started) * 1000)
        return CheckResult(
            name, "timed_out" if status is None else "failed" if status else "passed", duration_ms
        )


def script_patterns(commands: Iterable[Command], workspace: Path) -> Iterator[str]:
    """Patterns for the workspace's scripts that these commands run. Files that they only check are left out."""
    for command in commands:
        names = [command[0]] if "/" in command[0] else []
        if _INTERPRETER.fullmatch(Path(command[0]).name):
            names += _script_argument(command[1:])
        for name in names:
            path = Path(os.path.normpath(workspace / name))
            if workspace in path.parents:
                yield literal_pattern(str(path.relative_to(workspace)))


def _script_argument(arguments: Sequence[str]) -> list[str]:
    for index, argument in enumerate(arguments):
        if argument == "-c":  # a shell's command line, as in `sh -c "./check.sh --all && ./lint.sh"`
            return re.findall(r"(?:^|[;&|(])\s*([\w.-]*/[\w./-]+)", "".join(arguments[index + 1 : index + 2]))
        if argument in _NO_SCRIPT_OPTIONS:
            return []
        if not argument.startswith("-"):
            return [argument]
    return []


def _is_in_workspace(program: str) -> bool:
    return "/" in program and not program.startswith("/")


def _find(program: str, settings: ProcessSettings) -> str:
    if _is_in_workspace(program):
        return _ENV
    # The sandbox's own PATH comes first: a version manager's shim on the worker's PATH would not work there.
    found = shutil.which(program, path=settings.env.get("PATH", PATH)) or shutil.which(program)
    if found is None:
        raise SetupError(
            f'verify: no executable "{program}" was found; install it, or write "./{program}" for a script '
            "in the workspace"
        )
    return found
