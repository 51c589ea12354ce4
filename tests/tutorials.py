"""Follows a page of docs/tutorials as its reader would."""

import asyncio
import re
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from ops.harness import clean_environment

TUTORIALS = Path(__file__).parents[1] / "docs" / "tutorials"


class Step(NamedTuple):
    script: str
    shown: str
    """Some of the lines that it prints, in order. `…` stands for any text."""


def steps(page):
    """Each `sh` block, with the block of output that follows it directly, if there is one."""
    blocks = r"^```sh\n(.*?)^```\n(?:\n```(?:text|diff)\n(.*?)^```)?"
    return [
        Step(*found) for found in re.findall(blocks, (TUTORIALS / page).read_text(), re.DOTALL | re.MULTILINE)
    ]


def shows(printed, shown):
    lines = (" ".join(line.split()) for line in printed.splitlines())
    patterns = (".*".join(map(re.escape, " ".join(line.split()).split("…"))) for line in shown.splitlines())
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


class Reader:
    """Runs steps in `folder`. Like a newcomer, it sets no address or token, so the commands must find the stack."""

    def __init__(self, stack, folder, path="/usr/bin:/bin", **variables):
        self.folder = folder
        self.state = stack.data_dir.with_name("reader")
        self.state.mkdir()
        self.environment = clean_environment(data_dir=stack.data_dir, portal_state_dir=self.state / "portal")
        self.environment |= {"PATH": f"{stack.command.parent}:{path}", **variables}
        self.environment["XDG_CACHE_HOME"] = str(self.state / "cache")

    async def run(self, *steps):
        for script, shown in steps:
            options = {"env": self.environment, "cwd": self.folder, "input": "y\n", "timeout": 120}
            printed = await asyncio.to_thread(
                subprocess.check_output, ["sh", "-ec", script], text=True, **options
            )
            assert shows(printed, shown), f"{script}\nprinted:\n{printed}\nand not:\n{shown}"

    @asynccontextmanager
    async def worker(self, step):
        """Run the step that starts a worker, as in another terminal."""
        log = self.state / "worker.log"
        with log.open("wb") as output:
            worker = await asyncio.create_subprocess_shell(
                f"exec {step.script}", env=self.environment, cwd=self.folder, stderr=output
            )
        try:
            while "worker_ready" not in log.read_text():
                assert worker.returncode is None, log.read_text()
                await asyncio.sleep(0.05)
            yield
        finally:
            if worker.returncode is None:
                worker.terminate()
            await worker.wait()
        assert "Traceback" not in log.read_text()
