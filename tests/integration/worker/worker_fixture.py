"""A workspace and a worker's file on disk, and jobs performed with them."""

import asyncio
import json
import subprocess
import time
import uuid

import psutil

from memind_orchestrator.worker.adapter_runner import AdapterRunner
from memind_orchestrator.worker.assignment import Assignment
from memind_orchestrator.worker.config import load_config
from memind_orchestrator.worker.lease_deadline import LeaseDeadline


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, default=str)


def artifact(result, name):
    return next((each.content.decode(errors="replace") for each in result.artifacts if each.name == name), "")


async def until(condition, timeout=20):
    async with asyncio.timeout(timeout):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def start_at_once(guarantees):
    return True


async def run_and_apply(runner, assignment):
    """An attempt's result, with no engine: it starts at once, and whatever it stages is applied."""
    result, _, journal = await runner.run(assignment, start_at_once)
    if journal:
        assert journal.apply().unapplied == ()
        journal.delete()
    return result


def tree(folder):
    """Every path under `folder`, with its mode and its content or target."""

    def content(path):
        return str(path.readlink()) if path.is_symlink() else path.is_file() and path.read_bytes()

    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, content(path)) for path in folder.rglob("*")
    }


class WorkerFixture:
    def __init__(self, folder, alias="site"):
        self.alias = alias
        self.folder = folder
        self.workspace = folder / "root" / "site"
        self.workspace.mkdir(parents=True)
        self.file = folder / "worker.toml"
        self.confinement = "bubblewrap"
        self.rules = {}
        """More keys for the workspace's table."""
        self.top = {}
        """More keys for the top of the file."""
        self.progress = []
        self.stop = asyncio.Event()
        self.mark = uuid.uuid4().hex

    def configure(self, executor, **table):
        top = {
            "root": "root",
            "confinement": self.confinement,
            "copies": {"dir": "copies"},
            "workspaces": {self.alias: {"path": "site"} | self.rules},
            "adapters": {executor: {"enabled": True} | table},
        }
        self.file.write_text("".join(f"{key} = {toml(value)}\n" for key, value in (top | self.top).items()))
        return load_config(self.file)

    def plug_in(self, name, adapter, source):
        """Installs an adapter, for a Python that has this fixture's folder on its path."""
        metadata = self.folder / f"{name}-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(
            f"[memind_orchestrator.adapters]\n{name} = {name}:{adapter}\n"
        )
        (self.folder / f"{name}.py").write_text(source)

    def shell_config(self, script, **table):
        return self.configure("command", argv=["sh", "-c", script], env={"MARK": self.mark}, **table)

    def assignment(self, executor="command", **changes):
        usual = {
            "job_id": "job-1",
            "attempt": 1,
            "workspace": self.alias,
            "instruction": "do it",
            "cancel_grace": 5,
            "progress": self.progress.append,
            "stop": self.stop,
            "lease_deadline": LeaseDeadline(time.monotonic() + 170),
        }
        return Assignment(executor=executor, **usual | changes)

    async def run(self, config, **changes):
        async with AdapterRunner(config) as runner:
            return await run_and_apply(
                runner, self.assignment(**{"executor": next(iter(config.adapters))} | changes)
            )

    async def shell(self, script, table=None, **changes):
        return await self.run(self.shell_config(script, **table or {}), **changes)

    def processes(self):
        """The live processes that inherited this fixture's mark."""
        everyone = psutil.process_iter(["environ", "ppid"])
        return [each for each in everyone if (each.info["environ"] or {}).get("MARK") == self.mark]

    def outermost_process(self):
        """The marked process that started the others, which may exit at any moment."""
        marked = {each.pid: each for each in self.processes()}
        [outermost] = [each for each in marked.values() if each.info["ppid"] not in (*marked, None)]
        return outermost

    def in_copies(self, name):
        """Where the working copies have this file."""
        return list(self.folder.glob(f"copies/copies/*/*/site/{name}"))

    async def appeared(self, name):
        """Waits until a running job has made this file. Returns its path in the working copy."""
        await until(lambda: self.in_copies(name))
        return self.in_copies(name)[0]

    def git(self, *arguments, cwd=None):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
        argv = ["git", *identity, *arguments]
        return subprocess.run(
            argv, cwd=cwd or self.workspace, check=True, capture_output=True, text=True
        ).stdout

    def write(self, files):
        for name, text in files.items():
            (self.workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (self.workspace / name).write_text(text)

    def commit(self, files):
        self.write(files)
        self.git("init")
        self.git("add", "--force", ".")
        self.git("commit", "-m", "Start")
