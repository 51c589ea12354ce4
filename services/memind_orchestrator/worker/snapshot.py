"""Remembers a workspace's files before a job, to show afterwards what the job changed.

Git does the comparing, but from a private repository: the workspace's own configuration, hooks and
attributes are never obeyed, and nothing in it is written.
"""

import asyncio
import os
import signal
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memind_orchestrator.worker.job_log import MAX_TEXT_BYTES
from memind_orchestrator.worker.redaction import Redactor

MAX_COPIED_BYTES = 16 * 1024 * 1024
MAX_LISTING_BYTES = 256 * 1024 * 1024
GIT_TIMEOUT = 120
CONFIG = "[core]\nlooseCompression = 0\nquotePath = false\nfsmonitor = false\nhooksPath = /dev/null\n"
# These outrank any .gitattributes, which could otherwise rewrite content or pass text off as binary.
ATTRIBUTES = "* -text -filter -ident !eol !diff !working-tree-encoding\n"


class SnapshotFailed(Exception):
    """Git could not read the workspace."""


class Files(NamedTuple):
    copied: set[str]
    stamped: dict[str, tuple[int, int]]
    """Too large or unreadable: known only by size and time."""


def lay_out_repository(directory: Path) -> None:
    """What `git init --bare` makes, without a process."""
    for folder in ("objects", "refs", "info"):
        (directory / folder).mkdir(parents=True, exist_ok=True)
    (directory / "HEAD").write_text("ref: refs/heads/main\n")
    (directory / "config").write_text(CONFIG)
    (directory / "info" / "attributes").write_text(ATTRIBUTES)


class Snapshot:
    def __init__(self, workspace: Path, repository: Path) -> None:
        self._workspace = workspace
        self._repository = repository
        self._before = Files(set(), {})
        self._ignored: set[str] = set()
        self._tree = ""

    async def take(self) -> None:
        lay_out_repository(self._repository)
        names = await self._unignored()
        self._ignored = set(await self._others(self._workspace, "--ignored", "--directory"))
        index = self._workspace / ".git" / "index"
        if index.is_file():
            # Tracked files count even where a pattern ignores them. A split or SHA-256 index cannot
            # be read from outside its repository, which loses only those.
            with suppress(SnapshotFailed):
                names += _names(await self._git("ls-files", "-z", index=index))
        self._before = await asyncio.to_thread(self._examine, names)
        await self._update("--add", self._before.copied)
        self._tree = (await self._git("write-tree")).decode().strip()

    async def diff(self, redactor: Redactor) -> bytes:
        lay_out_repository(self._repository)  # Without bubblewrap, the agent could have reached it.
        before = self._before
        names = await self._unignored()
        after = await asyncio.to_thread(self._examine_again, names)
        stamped = before.stamped.keys() | after.stamped.keys()
        await self._update("--force-remove", before.copied - after.copied - stamped)
        await self._update("--add", after.copied - stamped)
        patch = await self._git("diff-index", "--cached", "--patch", self._tree, limit=MAX_TEXT_BYTES)
        notes = [
            f"[worker] changed, but too large or unreadable to show: {name!r}\n".encode()
            for name in sorted(stamped)
            if before.stamped.get(name) != after.stamped.get(name)
        ]
        whole = b"".join([*notes, patch])
        shown = await asyncio.to_thread(redactor.redact, whole[:MAX_TEXT_BYTES])
        if len(whole) <= MAX_TEXT_BYTES:
            return shown
        return shown[: -redactor.margin] + b"\n[worker] cut here: the diff is over 4 MiB\n"

    async def _unignored(self, folder: str = "") -> list[str]:
        names = []
        for name in await self._others(self._workspace / folder):
            # Git stops at a nested repository, and names it with a slash.
            names += await self._unignored(folder + name) if name.endswith("/") else [folder + name]
        return names

    async def _others(self, tree: Path, *options: str) -> list[str]:
        exclude = tree / ".git" / "info" / "exclude"
        options += (f"--exclude-from={exclude}",) if exclude.is_file() else ()
        arguments = ("ls-files", "-z", "--others", "--exclude-standard", *options)
        return _names(await self._git(*arguments, tree=tree, index=self._repository / "no-index"))

    def _examine_again(self, names: list[str]) -> Files:
        # A file does not become new because the job stopped ignoring it.
        def was_ignored(name: str) -> bool:
            folders = (name[: at + 1] for at, character in enumerate(name) if character == "/")
            return name in self._ignored or not self._ignored.isdisjoint(folders)

        known = self._before.copied | self._before.stamped.keys()
        return self._examine(known | {name for name in names if name not in known and not was_ignored(name)})

    def _examine(self, names: Iterable[str]) -> Files:
        files = Files(set(), {})
        direct: dict[str, bool] = {}
        for name in set(names):
            path = f"{self._workspace}/{name}"
            folder = path.rpartition("/")[0]
            if folder not in direct:
                direct[folder] = os.path.realpath(folder) == folder
            if not direct[folder]:
                continue  # Beyond a link, and so maybe outside the workspace.
            with suppress(OSError):
                found = os.lstat(path)
                if stat.S_ISLNK(found.st_mode):
                    files.copied.add(name)
                elif stat.S_ISREG(found.st_mode):
                    if found.st_size <= MAX_COPIED_BYTES and os.access(path, os.R_OK):
                        files.copied.add(name)
                    else:
                        files.stamped[name] = (found.st_size, found.st_mtime_ns)
        return files

    async def _update(self, how: str, names: set[str]) -> None:
        if names:
            listing = b"".join(os.fsencode(name) + b"\0" for name in sorted(names))
            await self._git("update-index", how, "--replace", "-z", "--stdin", given=listing)

    async def _git(
        self,
        *arguments: str,
        tree: Path | None = None,
        index: Path | None = None,
        given: bytes = b"",
        limit: int = MAX_LISTING_BYTES,
    ) -> bytes:
        """Its output, which is given up on soon after `limit` bytes."""
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "GIT_DIR": str(self._repository),
            "GIT_WORK_TREE": str(tree or self._workspace),
            "GIT_INDEX_FILE": str(index or self._repository / "index"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
        }
        stdin, stderr = self._repository / "stdin", self._repository / "stderr"
        stdin.write_bytes(given)
        with stdin.open("rb") as source, stderr.open("wb") as complaints:
            git = await asyncio.create_subprocess_exec(
                *("git", *arguments),
                cwd=env["GIT_WORK_TREE"],
                env=env,
                stdin=source,
                stdout=asyncio.subprocess.PIPE,
                stderr=complaints,
            )
        assert git.stdout
        output = bytearray()
        try:
            async with asyncio.timeout(GIT_TIMEOUT):
                while chunk := await git.stdout.read(1 << 20):
                    output += chunk
                    if len(output) > limit:
                        return bytes(output)
                if await git.wait() != 0:
                    raise SnapshotFailed(stderr.read_text(errors="replace")[-1000:].strip())
        except TimeoutError:
            raise SnapshotFailed(f"git {arguments[0]} took over {GIT_TIMEOUT} seconds") from None
        finally:
            if git.returncode is None:
                with suppress(ProcessLookupError):
                    os.kill(git.pid, signal.SIGKILL)
                await git.communicate()
        return bytes(output)


def _names(listing: bytes) -> list[str]:
    return os.fsdecode(listing).split("\0")[:-1]
