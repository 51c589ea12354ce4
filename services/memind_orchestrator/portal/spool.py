"""A file for each Portal process, so that what it could not say before it ended is not lost with it.

A gap shows only below a number that did arrive, so a process that died in an outage would seem to have had
nothing more to report. While it lives, its file is locked and empty. A clean end removes the file, and an
end during an outage fills it with the unsent events. The next process sends those or, finding a file empty,
knows of a crash and leaves a gap.
"""

import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from memind_orchestrator.portal.log import log
from memind_orchestrator.portal.outbox import BATCH, Outbox
from memind_schemas.errors import SETTING_PREFIX, SetupError


class Spool:
    def __init__(self, directory: Path) -> None:
        self._path = directory / f"{uuid.uuid4().hex}.jsonl"
        self._locks = ExitStack()
        try:
            directory.mkdir(0o700, parents=True, exist_ok=True)
            unlisted = self._path.with_suffix(".new")  # until it is locked, it would pass for a crash
            self._file = self._locks.enter_context(unlisted.open("xb"))
            fcntl.flock(self._file, fcntl.LOCK_EX)
            unlisted.rename(self._path)
            self._orphans = dict(self._adopt(directory))
        except OSError as error:
            self._locks.close()
            raise SetupError(
                f"{SETTING_PREFIX}PORTAL_STATE_DIR: {error}; name a directory that Portal can write"
            ) from None

    async def recover(self, outbox: Outbox) -> None:
        """Speak for the processes that ended before this one."""
        for path in sorted(self._orphans, key=lambda path: len(self._orphans[path])):
            if not (bodies := self._orphans.pop(path)):
                outbox.number()
                log.error("an earlier Portal process crashed, so the evidence will show a gap")
            for first in range(0, len(bodies), BATCH):
                await outbox.deliver(bodies[first : first + BATCH])
            path.unlink(missing_ok=True)

    def close(self, unsent: list[bytes]) -> None:
        with self._locks:
            if unsent:
                # Newest first: if the write is cut short, the highest serial shows what is missing.
                self._file.writelines(body + b"\n" for body in reversed(unsent))
                log.warning("%d unsent events are left in %s for the next start", len(unsent), self._path)
            else:
                self._path.unlink(missing_ok=True)

    def _adopt(self, directory: Path) -> Iterator[tuple[Path, list[bytes]]]:
        for path in directory.glob("*.jsonl"):
            with ExitStack() as opened:
                try:
                    file = opened.enter_context(path.open("r+b"))
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except (FileNotFoundError, BlockingIOError):
                    continue
                if os.fstat(file.fileno()).st_nlink:  # its owner may have just ended cleanly
                    self._locks.push(opened.pop_all())
                    yield path, file.read().splitlines()
