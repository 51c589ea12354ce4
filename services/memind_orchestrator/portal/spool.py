"""A file for each Portal process, which keeps its unsent events and reveals a crash.

A gap is visible only below a serial that did arrive, so the loss of a process's last events would go unseen.
While the process runs, its file is locked and empty. On shutdown it deletes the file, or writes its unsent
events there. The next process sends the events in any unlocked file. An unlocked, empty file means a crash,
so the next process skips a serial to leave a gap.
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
            temporary = self._path.with_suffix(".new")  # an unlocked .jsonl file would look like a crash
            self._file = self._locks.enter_context(temporary.open("xb"))
            fcntl.flock(self._file, fcntl.LOCK_EX)
            temporary.rename(self._path)
            self._orphans = dict(self._lock_orphans(directory))
        except OSError as error:
            self._locks.close()
            raise SetupError(
                f"{SETTING_PREFIX}PORTAL_STATE_DIR: {error}; name a directory that Portal can write"
            ) from None

    async def recover(self, outbox: Outbox) -> None:
        """Send the events that earlier processes left, and leave a gap for each process that crashed."""
        for path in sorted(self._orphans, key=lambda path: len(self._orphans[path])):
            if not (bodies := self._orphans.pop(path)):
                outbox.next_serial()
                log.error("an earlier Portal process crashed, so the evidence will show a gap")
            for first in range(0, len(bodies), BATCH):
                await outbox.record(bodies[first : first + BATCH])
            path.unlink(missing_ok=True)

    def close(self, unsent: list[bytes]) -> None:
        with self._locks:
            if unsent:
                # Newest first: if the write is cut short, the highest serial shows what is missing.
                self._file.writelines(body + b"\n" for body in reversed(unsent))
                log.warning("%d unsent events are left in %s for the next start", len(unsent), self._path)
            else:
                self._path.unlink(missing_ok=True)

    def _lock_orphans(self, directory: Path) -> Iterator[tuple[Path, list[bytes]]]:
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
