"""Runs pg_dump and pg_restore on the `memind_orchestrator` schema, which holds all of the data."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from urllib.parse import parse_qsl, unquote, urlsplit

from memind_orchestrator.local import programs
from memind_schemas.errors import SetupError


def dump(url: str) -> Iterator[bytes]:
    """Yield a consistent dump in chunks. The services may keep running."""
    options = "--format=custom", "--compress=1", "--schema=memind_orchestrator"
    with _running("pg_dump", url, *options, stdout=subprocess.PIPE) as output:
        yield from iter(partial(output.read1, 2**20), b"")


def load(url: str, backup: IO[bytes]) -> None:
    options = "--single-transaction", "--no-owner", "--no-privileges"
    # If pg_restore exits early, its error message is more useful than the broken pipe.
    with (
        _running("pg_restore", url, *options, stdin=subprocess.PIPE) as pipe,
        suppress(BrokenPipeError),
        pipe,
    ):
        shutil.copyfileobj(backup, pipe)


@contextmanager
def _running(tool: str, url: str, *options: str, **pipe: Any) -> Iterator[Any]:
    program = _find(tool)
    url, password = _without_password(url)  # anyone on the machine can read a command line
    environment = os.environ | program.environment | ({"PGPASSWORD": password} if password else {})
    argv = [str(program.path), "--no-password", f"--dbname={url}", *options]
    with TemporaryFile() as errors:
        with subprocess.Popen(argv, env=environment, stderr=errors, **pipe) as process:
            yield process.stdout or process.stdin
        if process.returncode:
            errors.seek(0)
            raise SetupError(errors.read(2000).decode(errors="replace").strip() or f"{tool} was killed")


def _without_password(url: str) -> tuple[str, str | None]:
    """Split the password from a URL.

    It may follow the user name or be a query parameter. The former takes precedence, as in asyncpg.
    """
    parts, address = urlsplit(url), url.partition("?")[0]
    password = unquote(parts.password or "") or dict(parse_qsl(parts.query)).get("password")
    query = "&".join(each for each in parts.query.split("&") if unquote(each.partition("=")[0]) != "password")
    return address.replace(f":{parts.password or ''}@", "@", 1) + (query and f"?{query}"), password


def _find(tool: str) -> programs.Program:
    """Look in the newest PostgreSQL server's directory, or on PATH if only the client tools are installed."""
    with suppress(programs.MissingProgram):
        server = programs.find("postgres")
        return programs.Program(server.path.with_name(tool), server.environment)
    if path := shutil.which(tool):
        return programs.Program(Path(path))
    raise SetupError(f"{tool} is not on this machine; install postgresql-client, or libpq with Homebrew")
