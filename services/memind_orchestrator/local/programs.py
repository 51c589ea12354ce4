"""Finds the PostgreSQL and nats-server programs on this machine.

ops/setup runs this file as a script to learn what is missing, so it imports only the standard library.
"""

import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, cast

Name = Literal["postgres", "nats-server"]

OLDEST_POSTGRES = 15
HOMEBREW_POSTGRES = 17

ROOT = Path("/")
SERVERS_FOLDER = "memind-orchestrator-servers"

# Where Debian and Homebrew keep them, mostly off a user's PATH.
INSTALL_DIRS: dict[Name, list[str]] = {
    "postgres": [
        "usr/lib/postgresql/*/bin",
        "opt/homebrew/opt/postgresql*/bin",
        "usr/local/opt/postgresql*/bin",
        "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
        "opt/homebrew/opt/libpq/bin",
        "usr/local/opt/libpq/bin",
    ],
    "nats-server": [
        "usr/sbin",
        "usr/bin",
        "opt/homebrew/bin",
        "usr/local/bin",
        "home/linuxbrew/.linuxbrew/bin",
    ],
}


@dataclass(frozen=True)
class Program:
    """An executable, and the variables to add to its environment.

    For postgres, `initdb` and `pg_dump` are beside `path`, and need the same variables.
    """

    path: Path
    environment: dict[str, str] = field(default_factory=dict)


class MissingProgram(Exception):
    """A server is not on this machine. The message says how to install it."""


def find(program: Name, major: int | None = None) -> Program:
    """Return the first nats-server, or the newest supported PostgreSQL. What is on PATH comes first.

    `major` asks for one version of PostgreSQL, since a data directory opens only with the one that made it.
    """
    if program == "postgres":
        found = _choose_postgres(_on_path(program), major) or _choose_postgres(
            _installed(program, program), major
        )
    else:
        found = next(_on_path(program), None) or next(_installed(program, program), None)
    if found is None:
        raise MissingProgram(_how_to_install(program, major))
    return found


def find_clients() -> dict[int, Program]:
    """Return a `pg_dump` for each major version that has one. `pg_restore` and `psql` are beside it."""
    by_major: dict[int, Program] = {}
    beside_servers = (Program(server.path.with_name("pg_dump")) for server in _on_path("postgres"))
    for candidate in (*beside_servers, *_on_path("pg_dump"), *_installed("postgres", "pg_dump")):
        is_whole = all(_is_executable(candidate.path.with_name(tool)) for tool in ("pg_restore", "psql"))
        if is_whole and (version := _major_of(candidate)):
            by_major.setdefault(version, candidate)
    return by_major


def _on_path(file: str) -> Iterator[Program]:
    for folder in os.get_exec_path():
        if folder and _is_executable(path := Path(folder, file)):
            # Resolve links, because PostgreSQL's other programs are looked for beside the real file.
            yield Program(path.resolve())


def _installed(program: Name, file: str) -> Iterator[Program]:
    """Yield `file` from the system's copies of `program`, then from what ops/setup unpacked."""
    for path in _installed_under(ROOT, program, file):
        yield Program(path)
    data_home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    for parent in (data_home, ROOT / "opt"):
        unpacked = parent / SERVERS_FOLDER / program
        for path in _installed_under(unpacked, program, file):
            yield Program(path, _library_path(unpacked))


def _installed_under(root: Path, program: Name, file: str) -> Iterator[Path]:
    if os.access(root, os.X_OK):
        for place in INSTALL_DIRS[program]:
            yield from (path for folder in root.glob(place) if _is_executable(path := folder / file))


def _is_executable(path: Path) -> bool:
    return os.access(path, os.X_OK) and path.is_file()


def _library_path(unpacked: Path) -> dict[str, str]:
    folders = [str(folder) for lib in ("usr/lib", "lib") for folder in unpacked.glob(f"{lib}/*-linux-*")]
    if not folders:
        return {}
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))}


def _choose_postgres(candidates: Iterator[Program], major: int | None) -> Program | None:
    by_major: dict[int, Program] = {}
    for candidate in candidates:
        if _is_usable_postgres(candidate.path) and (version := _major_of(candidate)) >= OLDEST_POSTGRES:
            by_major.setdefault(version, candidate)
    return by_major.get(major or max(by_major, default=0))


def _is_usable_postgres(path: Path) -> bool:
    if not all(_is_executable(path.with_name(tool)) for tool in ("initdb", "pg_dump")):
        return False
    # PostgreSQL refuses to run as root, so under root an unprivileged user must be able to execute it.
    return os.geteuid() != 0 or all(step.stat().st_mode & stat.S_IXOTH for step in (path, *path.parents))


def _major_of(postgres: Program) -> int:
    """Read the major version from a packaged path, or else ask the program. Return 0 if that fails."""
    if packaged := re.search(r"/postgresql[/@](\d+)(/[\d._]+)?/bin/\w+$", str(postgres.path)):
        return int(packaged[1])
    try:
        answer = subprocess.check_output(
            [postgres.path, "--version"],
            env=os.environ | postgres.environment,
            stderr=subprocess.DEVNULL,
            timeout=10,
        )
    except (OSError, subprocess.SubprocessError):
        return 0
    stated = re.search(rb"\(PostgreSQL\) (\d+)", answer)
    return int(stated[1]) if stated else 0


def _how_to_install(program: Name, major: int | None) -> str:
    wanted = package = formula = str(program)
    if program == "postgres":
        wanted = f"PostgreSQL {major}" if major else f"PostgreSQL {OLDEST_POSTGRES} or later"
        package = f"postgresql-{major}" if major else "postgresql"
        formula = f"postgresql@{major or HOMEBREW_POSTGRES}"

    if sys.platform == "linux" and shutil.which("apt-get"):
        sudo = "" if os.geteuid() == 0 else "sudo "
        service = "postgresql" if program == "postgres" else program
        return (
            f"{wanted} was not found; install it with:\n"
            f"  {sudo}apt-get update && {sudo}apt-get install -y {package}\n"
            "That also starts a system service, which Memind Orchestrator does not use. To turn it off:\n"
            f"  {sudo}systemctl disable --now {service}"
        )
    if sys.platform == "darwin" or shutil.which("brew"):
        return f"{wanted} was not found; install it with:\n  brew install {formula}"
    return f"{wanted} was not found; install it with your package manager, and put `{program}` on PATH"


if __name__ == "__main__":
    try:
        print(find(cast(Name, sys.argv[1])).path)
    except MissingProgram as missing:
        sys.exit(str(missing))
