"""What an adapter is given for one attempt: a workspace, private files, a log and progress reports."""

import asyncio
import os
import tempfile
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from memind_orchestrator.runtime.process import run_until
from memind_orchestrator.worker.assignment import STOPPED, Assignment, JobEnded, job_failure
from memind_orchestrator.worker.job_log import JobLog
from memind_orchestrator.worker.redaction import Redactor
from memind_orchestrator.worker.workspace import files
from memind_schemas.results import Usage

T = TypeVar("T")

MAX_PROGRESS_BYTES = 500
PROGRESS_BURST = 20
PROGRESS_PER_SECOND = 1


class JobContext:
    def __init__(
        self,
        assignment: Assignment,
        log: JobLog,
        redactor: Redactor,
        *,
        source: Path,
        workspace: Path,
        copies_dir: Path | None,
        mounted: bool,
        read_only: Sequence[Path],
    ) -> None:
        self.assignment = assignment
        self.log = log
        self.workspace = workspace
        """The folder to work in: the working copy, unless the adapter runs in place."""
        self.source = source
        """The real workspace. An adapter never writes to it."""
        self.copies_dir = copies_dir
        """The folder that holds every working copy."""
        self.program_workspace = source if mounted else workspace
        """The path at which a launched program finds `workspace`."""
        self.read_only = read_only
        """Folders that the copy leaves out, and that the sandbox shows instead."""
        self.summary: str | None = None
        """The agent's last message, if the adapter knows it."""
        self.usage: Usage | None = None
        self._redactor = redactor
        self._scratch: Path | None = None
        self._progress_spent_until = 0.0

    def progress(self, text: str) -> None:
        """Report a line of progress. Lines over the rate limit are dropped."""
        now = time.monotonic()
        spent_until = max(self._progress_spent_until, now) + 1 / PROGRESS_PER_SECOND
        if spent_until - now > PROGRESS_BURST / PROGRESS_PER_SECOND or not text.strip():
            return
        self._progress_spent_until = spent_until
        start = self.redact(text[: MAX_PROGRESS_BYTES + self._redactor.margin])
        line = start.encode()[:MAX_PROGRESS_BYTES].decode(errors="ignore")
        self.assignment.progress("".join(c if c.isprintable() else " " for c in line).strip())

    def redact(self, text: str) -> str:
        return self._redactor.redact(text.encode(errors="replace")).decode(errors="replace")

    async def unless_stopped(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work`; if the job is stopped first, cancel it and raise JobEnded."""
        # An adapter's clean-up may wait for a remote agent, so it is never interrupted.
        working = await run_until(self.assignment.stop, work, cleanup_seconds=None)
        if working.cancelled():
            raise JobEnded(STOPPED)
        return working.result()

    def workspace_has(self, name: str) -> bool:
        """Whether the workspace has this path. A dangling link counts."""
        return os.path.lexists(self.workspace / name)

    @property
    def scratch(self) -> Path:
        """A directory that lasts as long as the job. Made on first use: many adapters need none."""
        if self._scratch is None:
            self._scratch = Path(tempfile.mkdtemp(prefix="memind-job-")).resolve()
            (self._scratch / "home").mkdir()
        return self._scratch

    @property
    def home(self) -> Path:
        """The one part of the scratch directory that a confined process can write."""
        return self.scratch / "home"

    def place(self, name: str, content: bytes) -> Path:
        """Write a read-only file outside the workspace."""
        path = self.scratch / name
        with path.open("xb") as file:
            file.write(content)
        path.chmod(0o400)
        return path

    def place_inputs(self) -> list[Path]:
        placed = []
        for name, content in self.assignment.inputs:
            if "/" in name or "\0" in name or name in ("", ".", "..") or len(name.encode()) > 255:
                raise job_failure("invalid_input", f"input {name!r} needs a plain file name")
            (self.scratch / "inputs").mkdir(exist_ok=True)
            try:
                placed.append(self.place(f"inputs/{name}", content))
            except FileExistsError:
                raise job_failure("invalid_input", f"two inputs are named {name!r}") from None
        return placed

    def read_back(self, path: Path, limit: int = 16 * 1024 * 1024) -> bytes:
        """What an agent left at `path`, or nothing. It may have left a link or a pipe instead."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), open(path, "rb", opener=lambda name, _: os.open(name, flags)) as file:
            return file.read(limit) or b""
        return b""

    async def close(self) -> None:
        if self._scratch is not None:
            await asyncio.to_thread(_remove, self._scratch)


def _remove(scratch: Path) -> None:
    """Unlike `shutil.rmtree`, this copes with read-only folders, as in Go's module cache, and with any depth."""
    with suppress(OSError), files.closing(os.open(scratch.parent, files.FOLDER_FLAGS)) as parent:
        files.remove(parent, scratch.name)
