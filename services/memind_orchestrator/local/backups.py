"""Runs pg_dump and pg_restore on the `memind_orchestrator` schema, which holds all of the data."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from subprocess import DEVNULL, PIPE
from tempfile import TemporaryFile
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from memind_orchestrator.local import programs
from memind_orchestrator.local.programs import Program
from memind_orchestrator.store.connecting import join_url, split_url
from memind_schemas.errors import SetupError

# From 17, pg_restore writes this near the start of every script, and older servers refuse it.
_NEWER_SETTING = b"SET transaction_timeout = 0;\n"
_PREAMBLE_LINES = 50


def dump(url: str) -> Iterator[bytes]:
    """Yield a consistent dump in chunks. The services may keep running."""
    options = "--format=custom", "--compress=1", "--schema=memind_orchestrator"
    with _running(client_for(_server_major(url)), "pg_dump", url, *options, stdout=PIPE) as process:
        yield from iter(partial(process.stdout.read1, 2**20), b"")


def client_for(server_major: int) -> Program:
    """The oldest pg_dump that can dump this server, since an older pg_restore cannot read a newer one's file."""
    clients = programs.find_clients()
    if able := [major for major in clients if major >= server_major]:
        return clients[min(able)]
    raise SetupError(
        f"the server is PostgreSQL {server_major}, and this machine has no pg_dump of that version or later; "
        f"install postgresql-client-{server_major}, or libpq with Homebrew"
    )


def load(url: str, backup: IO[bytes]) -> None:
    """Load a backup in one transaction.

    The newest pg_restore can read every backup, but cannot load one into an older server. So it only turns the
    backup into a script, which psql runs. A script that is cut off has no COMMIT.
    """
    client = _newest_client()
    options = "--single-transaction", "--no-owner", "--no-privileges", "--file=-"
    with (
        _running(
            client, "psql", url, "--no-psqlrc", "--set=ON_ERROR_STOP=1", stdin=PIPE, stdout=DEVNULL
        ) as psql,
        # If psql exits early, its error message is more useful than the broken pipe.
        suppress(BrokenPipeError),
        psql.stdin,
        ThreadPoolExecutor(1) as thread,
        _running(client, "pg_restore", None, *options, stdin=PIPE, stdout=PIPE) as restore,
    ):
        feeding = thread.submit(_feed, backup, restore.stdin)
        psql.stdin.writelines(
            line for line in islice(restore.stdout, _PREAMBLE_LINES) if line != _NEWER_SETTING
        )
        shutil.copyfileobj(restore.stdout, psql.stdin)
        feeding.result()


def _feed(source: IO[bytes], pipe: IO[bytes]) -> None:
    with suppress(BrokenPipeError), pipe:
        shutil.copyfileobj(source, pipe)


def _server_major(url: str) -> int:
    options = "--no-psqlrc", "--tuples-only", "--command=show server_version_num"
    with _running(_newest_client(), "psql", url, *options, stdout=PIPE) as psql:
        answer = psql.stdout.read()
    return int(answer) // 10_000


def _newest_client() -> Program:
    if clients := programs.find_clients():
        return clients[max(clients)]
    raise SetupError(
        "pg_dump, pg_restore and psql are not on this machine; install postgresql-client, or libpq with Homebrew"
    )


@contextmanager
def _running(client: Program, tool: str, url: str | None, *options: str, **pipes: Any) -> Iterator[Any]:
    argv, environment = [str(client.path.with_name(tool)), *options], os.environ | client.environment
    if url:
        url, password = _without_password(url)  # anyone on the machine can read a command line
        argv += ["--no-password", f"--dbname={url}"]
        environment |= {"PGPASSWORD": password} if password else {}
    with TemporaryFile() as errors:
        with subprocess.Popen(argv, env=environment, stderr=errors, **pipes) as process:
            try:
                yield process
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            errors.seek(0)
            raise SetupError(errors.read(2000).decode(errors="replace").strip() or f"{tool} was killed")


def _without_password(url: str) -> tuple[str, str | None]:
    """Split the password from a URL.

    It may follow the user name or be a query parameter. The former takes precedence, as in asyncpg.
    """
    address, parameters = split_url(url)
    inline, parameter = urlsplit(address).password or "", parameters.pop("password", None)
    return join_url(address.replace(f":{inline}@", "@", 1), parameters), unquote(inline) or parameter
