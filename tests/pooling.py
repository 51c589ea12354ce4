"""Stacks whose services reach PostgreSQL through PgBouncer."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from dotenv import dotenv_values

from memind_orchestrator.local import directory, programs
from memind_schemas.errors import SETTING_PREFIX
from ops.harness import COMMAND, Stack
from tests.deployment.servers import free_ports

# `up` starts its services with the command that started it, so this one can redirect them.
_COMMAND = """#!{python}
import os, sys
from memind_orchestrator.cli import main

if sys.argv[1] in ("engine", "api", "projector") and os.environ.get("{prefix}DATABASE_URL") == {direct!r}:
    os.environ.update({settings!r})
main()
"""


def find_pgbouncer():
    if path := shutil.which("pgbouncer") or shutil.which(COMMAND.with_name("pgbouncer")):
        return programs.Program(Path(path))
    raise programs.MissingProgram("PgBouncer was not found; run `ops/setup --pgbouncer`")


@contextmanager
def pgbouncer(url, mode):
    """Run PgBouncer, with its defaults, in front of the database at `url`. Yields the URL that leads through it."""
    server, (port,) = urlsplit(url), free_ports(1)
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # pytest's folders are closed to `nobody`
        folder, as_root = Path(name), os.geteuid() == 0
        (folder / "users").write_text(f'"{server.username}" "{server.password}"\n')
        (folder / "ini").write_text(
            f"[databases]\n* = host={server.hostname} port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\npool_mode = {mode}\n"
            f"default_pool_size = 60\nserver_login_retry = 1\n{'user = nobody' if as_root else ''}\n"
        )
        if as_root:
            shutil.chown(folder, "nobody")
        argv, log = [find_pgbouncer().path, folder / "ini"], folder / "log"
        with log.open("w") as output, subprocess.Popen(argv, stderr=output) as process:
            try:
                while "process up" not in log.read_text():
                    assert process.poll() is None, log.read_text()
                    time.sleep(0.02)
                yield url.replace(f":{server.port}/", f":{port}/")
            finally:
                process.kill()


class PooledStack(Stack):
    """`pooled` has the settings that its services use in place of `up`'s own."""

    def __init__(self, data_dir, mode, **settings):
        super().__init__(data_dir, data_dir.with_name(f"{data_dir.name}-pooled"), **settings)
        self._mode, self._pooler = mode, ExitStack()

    def start(self):
        self.data_dir.mkdir(exist_ok=True)
        saved, name = dotenv_values(self.data_dir / "env"), f"{SETTING_PREFIX}DATABASE_URL"
        direct = directory.addresses_and_tokens(saved, 0, 0)[name]
        directory.save(self.data_dir, {name: direct})
        self.pooled = {"database_url": self._pooler.enter_context(pgbouncer(direct, self._mode))}
        if self._mode == "transaction":
            self.pooled["statement_cache_size"] = "0"
        settings = {SETTING_PREFIX + name.upper(): value for name, value in self.pooled.items()}
        self.command.write_text(
            _COMMAND.format(python=sys.executable, prefix=SETTING_PREFIX, direct=direct, settings=settings)
        )
        self.command.chmod(0o755)
        super().start()

    def stop(self):
        with self._pooler:
            return super().stop()
