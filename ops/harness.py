"""A temporary local stack, started with `up` as a user would. The tests, the demo and the benchmarks use it."""

import asyncio
import os
import re
import select
import signal
import subprocess
import sys
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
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

# True when every read model is at the log's head, and JetStream has acknowledged every snapshot.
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
    "guard_enabled": 0,  # many tests and benchmarks make runs fail on purpose
}
ACTIVE_ROUTING = SetRouting(expected_version=0, mode="active", execution_enabled=True)


def active(run_id=None, instruction="edit the site", *, tenant="t1", user="u1", **terms):
    """The request for an active run. By default it gets a new workspace. `terms` are fields of `Execution`."""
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


async def repeat(times: int, call: Callable[[int], Awaitable[object]], callers: int = 64) -> None:
    """Call `call` with each number below `times`, with `callers` calls in flight."""
    numbers = iter(range(times))

    async def caller() -> None:
        for number in numbers:
            await call(number)

    await asyncio.gather(*(caller() for _ in range(callers)))


def peak_resident_mb(process: psutil.Process) -> float:
    """The most resident memory that a process has had since it started."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6


async def caught_up(db: asyncpg.Connection) -> None:
    """Wait until the projectors have folded and published all that is in the log now."""
    head = await db.fetchval("select position from memind_orchestrator.head")
    async with asyncio.timeout(120):
        while not await db.fetchval(_CAUGHT_UP, head):  # noqa: ASYNC110
            await asyncio.sleep(0.005)


def clean_environment(**settings: object) -> dict[str, str]:
    """This process's environment, with its MEMIND_ORCHESTRATOR_* variables replaced by `settings`."""
    unrelated = {
        name: value for name, value in os.environ.items() if not name.upper().startswith(SETTING_PREFIX)
    }
    return unrelated | {SETTING_PREFIX + name.upper(): str(value) for name, value in settings.items()}


class Stack:
    """PostgreSQL, NATS and every service, run by one `up` process on free ports.

    `settings` are MEMIND_ORCHESTRATOR_* variables, named in lower case without the prefix.
    The processes log to `log_file`.
    """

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
        has_ports = f"{SETTING_PREFIX}URL" in dotenv_values(self.data_dir / "env")  # from an earlier start
        ports = [] if has_ports else ["--http-port=0", "--nats-port=0"]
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
        """The environment for another process that connects to this stack."""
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
        """Start a real worker with only the worker token, wait until it is ready, and drain it on exit."""
        log = config.with_name(f"worker-{new_id()}.log")
        known = {name: self.setting(name) for name in ("url", "nats_url", "worker_token")}
        cache = {"XDG_CACHE_HOME": str(self.data_dir.with_name("cache"))}  # for the working copies
        environment = clean_environment(**known) | cache | environment
        with log.open("wb") as output:
            argv = [self.command, "worker", "--config", config]
            worker = subprocess.Popen(argv, env=environment, stderr=output)  # noqa: ASYNC220
        try:
            while "worker_ready" not in log.read_text():
                if worker.poll() is not None:
                    raise RuntimeError(f"the worker did not start:\n{log.read_text()}")
                await asyncio.sleep(0.02)
            yield psutil.Process(worker.pid)
            worker.terminate()
            await asyncio.to_thread(worker.wait, 60)
            if "Traceback" in log.read_text():
                raise RuntimeError(f"the worker logged a traceback:\n{log.read_text()}")
        finally:
            worker.kill()
            worker.wait()

    def processes(self) -> dict[str, psutil.Process]:
        """The children of `up`, by names such as `postgres`, `engine` and `projector runs`."""
        return {
            " ".join(words[2:]) if str(self.command) in words else Path(words[0]).name: child
            for child, words in children(self.up.pid).items()
        }


def children(pid: int | None = None) -> dict[psutil.Process, list[str]]:
    """The live children of a process, by default this one, with their command lines."""
    found = {}
    for child in psutil.Process(pid).children():
        with suppress(psutil.NoSuchProcess):
            if words := child.cmdline():
                found[child] = words
    return found


@contextmanager
def extra_process(stack: Stack, *arguments: object, **options: object) -> Iterator[subprocess.Popen]:
    """Run a CLI command, such as a standby engine, that `up` does not supervise. It is killed on exit."""
    with stack.log_file.open("ab") as log:
        options = {"env": stack.environment, "stderr": log} | options
        process = subprocess.Popen([stack.command, *map(str, arguments)], **options)
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def paused(*processes: psutil.Process) -> Iterator[None]:
    """Freeze processes with SIGSTOP for the length of the block. One that has exited is skipped."""

    def resume(process: psutil.Process) -> None:
        with suppress(psutil.NoSuchProcess):
            process.resume()

    with ExitStack() as on_exit:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
                on_exit.callback(resume, process)
        yield
