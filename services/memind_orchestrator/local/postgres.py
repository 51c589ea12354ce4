"""The private PostgreSQL: its first initialisation, its command line, and its database."""

import asyncio
import os
import pwd
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg

from memind_orchestrator.local import programs
from memind_orchestrator.local.child import ChildProcess
from memind_orchestrator.store import provisioning
from memind_schemas.errors import SetupError

_SETTINGS = {
    "unix_socket_directories": "",
    # Ids are random, so writes touch every page of their indexes: 700 MB with a million runs.
    # Both are upper limits, which a small store never reaches.
    "shared_buffers": "1GB",
    "max_wal_size": "8GB",
    "log_error_verbosity": "terse",  # the detail of an error quotes the failing row
}


class Postgres:
    """The PostgreSQL cluster in a data directory."""

    def __init__(self, data_dir: Path, url: str) -> None:
        self._home = data_dir / "postgres"
        self._log_file = data_dir / "logs" / "postgres.log"
        self._url = urlsplit(url)
        version = self._home / "data" / "PG_VERSION"
        self._program = programs.find("postgres", int(version.read_text()) if version.exists() else None)

    @contextmanager
    def child(self) -> Iterator[ChildProcess]:
        """Yield the server process, which can be started only within this block.

        PostgreSQL refuses to run as root, so under root it runs as `nobody`, who cannot traverse root's private
        folders. It inherits a descriptor of its own folder instead, which grants access to nothing else.
        """
        self._home.mkdir(exist_ok=True)
        user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        descriptor = os.open(self._home, os.O_RDONLY)
        self._home_for_server = Path(f"/proc/self/fd/{descriptor}") if user else self._home
        if user:
            os.chown(self._home, user.pw_uid, user.pw_gid)
        settings = {**_SETTINGS, "listen_addresses": self._url.hostname, "port": self._url.port}
        options = [f"--{name}={value}" for name, value in settings.items()]
        try:
            yield ChildProcess(
                "postgres",
                [self._program.path, "-D", self._home_for_server / "data", *options],
                {"LC_ALL": "C", **self._program.environment},
                self._log_file,
                stop_signal=signal.SIGINT,  # its fast shutdown
                user=user,
                descriptors=[descriptor],
            )
        finally:
            os.close(descriptor)

    async def initialise(self, server: ChildProcess) -> None:
        """Run initdb if there is no cluster yet. It uses a temporary folder, so an interrupted run does no harm."""
        if (self._home / "data").exists():
            return
        shutil.rmtree(self._home / "new", ignore_errors=True)
        password = self._home / "password"
        password.write_text(self._url.password or "")
        password.chmod(0o644)  # the data directory around it is private
        argv: list[str | Path] = [
            self._program.path.with_name("initdb"),
            f"--pgdata={self._home_for_server / 'new'}",
            f"--pwfile={self._home_for_server / 'password'}",
            f"--username={self._url.username}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--data-checksums",
            "--wal-segsize=2",  # every commit waits while a new segment is filled with zeros
        ]
        try:
            await replace(server, name="initdb", argv=argv).run_to_completion()
        finally:
            password.unlink()
        (self._home / "new").rename(self._home / "data")

    async def create_database(self) -> None:
        """Wait until the server accepts connections, and create the database if it is missing."""
        while True:
            try:
                return await provisioning.create_database(self._url.geturl())
            except (OSError, asyncpg.CannotConnectNowError):
                await asyncio.sleep(0.02)
            except asyncpg.InvalidPasswordError:
                raise SetupError(
                    f"the password in {self._home.parent / 'env'} is not the database's; restore that file"
                ) from None
