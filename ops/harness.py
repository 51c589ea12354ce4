"""A throwaway local stack, started as a user would, for the tests, the demo and the benchmark."""

import asyncio
import os
import select
import signal
import subprocess
import sys
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg
import psutil
from dotenv import dotenv_values

from memind_orchestrator.client import Client
from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.execution import Authorization, Execution, Subject
from memind_schemas.routing import SetRouting
from memind_schemas.runs import StartRun

COMMAND = Path(sys.executable).with_name("memind-orchestrator")

# Every read model at the log's head, and every snapshot acknowledged by JetStream.
_CAUGHT_UP = """
select (select min(position) from memind_orchestrator.checkpoints) >= $1
   and (select published_position from memind_orchestrator.projectors where name = 'runs')
       >= coalesce((select max(position) from memind_orchestrator.runs), 0)
   and (select published_position from memind_orchestrator.projectors where name = 'jobs')
       >= coalesce((select max(position) from memind_orchestrator.jobs), 0)
"""

OPEN_GATES = {
    "execution_enabled": 1,
    "executors": "*",
    "allowed_tenants": "*",
    "allowed_users": "*",
    "allowed_workspaces": "*",
}
ACTIVE_ROUTING = SetRouting(expected_version=0, mode="active", execution_enabled=True)


def active(run_id=None, instruction="edit the site", *, tenant="t1", user="u1", **terms):
    """An active run. Unless told otherwise, it has a workspace to itself."""
    terms = {
        "executor": "aider",
        "workspace": new_id(),
        "portal_gate_open": True,
        "authorization": Authorization(granted=True),
    } | terms
    execution = Execution(version="workflow-execution-request-v1", subject=Subject(tenant, user), **terms)
    return StartRun.active(run_id or new_id(), "page_data", instruction, execution)


def new_id() -> str:
    return str(uuid.uuid4())


async def caught_up(db: asyncpg.Connection) -> None:
    head = await db.fetchval("select position from memind_orchestrator.head")
    async with asyncio.timeout(120):
        while not await db.fetchval(_CAUGHT_UP, head):  # noqa: ASYNC110
            await asyncio.sleep(0.005)


def clean_environment(**settings: object) -> dict[str, str]:
    """This process's environment, with only the given settings of ours."""
    foreign = {
        name: value for name, value in os.environ.items() if not name.upper().startswith(SETTING_PREFIX)
    }
    return foreign | {SETTING_PREFIX + name.upper(): str(value) for name, value in settings.items()}


class Stack:
    def __init__(self, data_dir: Path, command: Path = COMMAND, **settings: object) -> None:
        self.data_dir = data_dir
        self.command = command
        self.settings = settings
        self.log_file = data_dir.with_name(f"{data_dir.name}.log")

    def __enter__(self) -> "Stack":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        ports = [] if self.data_dir.exists() else ["--http-port=0", "--nats-port=0"]
        with self.log_file.open("ab") as log:
            self.up = subprocess.Popen(
                [self.command, "up", "--data-dir", self.data_dir, *ports],
                env=clean_environment(**self.settings),
                stdout=subprocess.PIPE,
                stderr=log,
            )
        if not (
            select.select([self.up.stdout], [], [], 90)[0] and self.up.stdout.readline().startswith(b"ready")
        ):
            self.stop()
            raise RuntimeError(f"`up` did not get ready:\n{self.log_file.read_text()}")
        self.env = dotenv_values(self.data_dir / "env")

    def stop(self) -> int:
        self.up.send_signal(signal.SIGTERM)
        self.up.stdout.close()
        return self.up.wait(60)

    def setting(self, name: str) -> str:
        return self.env[SETTING_PREFIX + name.upper()]

    @property
    def environment(self) -> dict[str, str]:
        """For a process that joins the stack."""
        return clean_environment(**self.settings) | self.env

    def client(self, role: str = "service", *, nats: bool = True, **options: object) -> Client:
        nats_url = self.setting("nats_url") if nats else None
        token = self.setting(f"{role}_token")
        return Client(token=token, url=self.setting("url"), nats_url=nats_url, role=role, **options)

    def cli(self, *arguments: object, **options: object) -> subprocess.CompletedProcess[str]:
        argv = [self.command, *map(str, arguments)]
        return subprocess.run(
            argv, env=self.environment, capture_output=True, text=True, timeout=120, **options
        )

    @asynccontextmanager
    async def worker(self, config: Path, **environment: str) -> AsyncIterator[psutil.Process]:
        """A real worker that holds only its own token, once it is ready for jobs. It drains at the end."""
        log = config.with_name(f"worker-{new_id()}.log")
        known = {name: self.setting(name) for name in ("url", "nats_url", "worker_token")}
        with log.open("wb") as output:
            argv = [self.command, "worker", "--config", config]
            worker = subprocess.Popen(argv, env=clean_environment(**known) | environment, stderr=output)  # noqa: ASYNC220
        try:
            while "worker_ready" not in log.read_text():
                if worker.poll() is not None:
                    raise RuntimeError(f"the worker did not start:\n{log.read_text()}")
                await asyncio.sleep(0.02)
            yield psutil.Process(worker.pid)
            worker.terminate()
            await asyncio.to_thread(worker.wait, 60)
            if "Traceback" in log.read_text():
                raise RuntimeError(f"the worker met a bug:\n{log.read_text()}")
        finally:
            worker.kill()
            worker.wait()

    def processes(self) -> dict[str, psutil.Process]:
        """The children of `up`, by names such as `postgres`, `engine` and `projector runs`."""
        found = {}
        for child in psutil.Process(self.up.pid).children():
            try:
                words = child.cmdline()
            except psutil.NoSuchProcess:
                continue
            if words:
                found[" ".join(words[2:]) if str(self.command) in words else Path(words[0]).name] = child
        return found
