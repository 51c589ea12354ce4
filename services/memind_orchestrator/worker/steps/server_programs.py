"""Works out what a sandboxed MCP server's command runs, and which of the machine's files that needs.

`npx` and `uvx` download a package and then run it. The sandbox has no network for the first half, so that is done
here, once, and the sandbox runs the installed program.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from memind_orchestrator.worker.isolation.sandbox import PATH
from memind_orchestrator.worker.plan_settings import McpServer
from memind_schemas.errors import SetupError

_INSTALL_SECONDS = 300
_OPTIONS_WITH_VALUES = {
    "npx": {"-p", "--package", "--registry", "--cache", "--prefix"},
    "uvx": {
        *("--from", "-w", "--with", "--with-requirements", "-p", "--python", "-c", "--constraints"),
        *("-i", "--index", "--index-url", "--default-index", "--extra-index-url", "--cache-dir"),
    },
}
_PACKAGE_OPTIONS = {"npx": ("-p", "--package"), "uvx": ("--from",)}


class ServerProgram(NamedTuple):
    program: Path
    args: list[str]
    code: list[Path]
    """The files and folders that it is loaded from, which the sandbox shows read-only."""
    search_path: str
    """Its `PATH`."""


class _PackageCommand(NamedTuple):
    """The words after `npx` or `uvx`."""

    options: list[str]
    package: str | None
    """Given only if it is named apart from the command."""
    command: str
    args: list[str]


def find_server_program(server: McpServer, folder: Path) -> ServerProgram:
    """Raises SetupError. `folder` holds the worker's file, and relative paths start there unless `cwd` is set."""
    assert server.program
    program, args, folder = Path(server.program), list(server.args), server.cwd or folder
    code = [server.cwd] if server.cwd else []
    if program.name in _PACKAGE_OPTIONS:
        words = _parse(program.name, args)
        install = _install_with_npx if program.name == "npx" else _install_with_uvx
        program, args = install(program, words, folder, server.variables()), words.args
    elif args and os.path.isfile(folder / args[0]):  # noqa: PTH113 (Path.is_file raises for a long word)
        # A script, as in `python server.py`.
        args[0] = str(script := (folder / args[0]).resolve())
        code.append(_node_modules(script) or script)
    search_path = PATH
    # Node finds a package's dependencies from the real path of its script, not from the link in `.bin`.
    if modules := _node_modules(program.resolve()):
        program = program.resolve()
        code.append(modules)
        if node := shutil.which("node"):
            code.append(Path(node).resolve())
            search_path = f"{code[-1].parent}:{PATH}"
    return ServerProgram(program, args, code, search_path)


def _node_modules(path: Path) -> Path | None:
    return next((parent for parent in reversed(path.parents) if parent.name == "node_modules"), None)


def _parse(runner: str, args: Sequence[str]) -> _PackageCommand:
    options: list[str] = []
    package, words = None, iter(args)
    for word in words:
        if not word.startswith("-"):
            return _PackageCommand(options, package, word, list(words))
        name, equals, value = word.partition("=")
        if name in _OPTIONS_WITH_VALUES[runner] and not equals:
            value = next(words, "")
        if name in _PACKAGE_OPTIONS[runner]:
            package = value
        elif word != "--":
            options.append(f"{name}={value}" if value else name)
    raise SetupError(f"args: name the package for {runner} to run")


def _install_with_npx(npx: Path, words: _PackageCommand, folder: Path, env: dict[str, str]) -> Path:
    package = words.package or words.command
    argv = [str(npx), "--yes", *words.options, f"--package={package}", "--call", 'echo "$PATH"']
    name = re.sub(r"(?<=.)@.*", "", package)
    for scripts in map(Path, _last_line(argv, folder, env).split(":")):
        manifest = scripts.parent / name / "package.json"
        if words.package and (scripts / words.command).exists():
            return scripts / words.command
        if not words.package and scripts.name == ".bin" and manifest.is_file():
            # As npx chooses: the package's only program, or else the one that has the package's name.
            programs = json.loads(manifest.read_bytes()).get("bin")
            only = next(iter(programs)) if isinstance(programs, dict) and len(programs) == 1 else None
            if (program := scripts / (only or Path(name).name)).exists():
                return program
    raise SetupError(
        f'cannot tell which program {package} runs; write args = ["--package", "{package}", "PROGRAM"]'
    )


def _install_with_uvx(uvx: Path, words: _PackageCommand, folder: Path, env: dict[str, str]) -> Path:
    package = words.package or words.command
    argv = [
        str(uvx),
        *words.options,
        "--from",
        package,
        "python",
        "-I",
        "-c",
        "import sys; print(sys.prefix)",
    ]
    name = re.split(r"[@=<>~!\[]", words.command)[0]
    program = Path(_last_line(argv, folder, env), "bin", name).resolve()
    if not program.exists():
        raise SetupError(
            f'{package} has no program "{name}"; write args = ["--from", "{package}", "PROGRAM"]'
        )
    return program


def _last_line(argv: list[str], folder: Path, env: dict[str, str]) -> str:
    """Run an installer with the worker's settings for registries and proxies, but none of its other variables."""
    passed_on = re.compile(r"PATH|HOME|TMPDIR|(XDG|UV|NPM_CONFIG|NODE|SSL_CERT)_\w+|\w+_PROXY", re.IGNORECASE)
    env = {name: value for name, value in os.environ.items() if passed_on.fullmatch(name)} | env
    try:
        done = subprocess.run(
            argv, cwd=folder, env=env, input="", capture_output=True, text=True, timeout=_INSTALL_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"cannot install the server: {error}") from None
    if done.returncode != 0:
        raise SetupError(f"{Path(argv[0]).name} cannot install the server: {done.stderr.strip()[-1000:]}")
    return done.stdout.strip().rpartition("\n")[2]
