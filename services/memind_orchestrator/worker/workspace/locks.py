"""Exclusive locks between worker processes. The kernel releases a lock when its holder dies."""

import fcntl
import os

from memind_orchestrator.worker.workspace.files import status_of

LOCK_FILE = "lock"
POLL_SECONDS = 0.01


def try_lock(folder: int) -> int | None:
    """A descriptor that holds the folder's lock until it is closed, or None if someone else holds it.

    Raises FileNotFoundError if the folder has been deleted.
    """
    # NFS grants an exclusive lock only on a file that is open for writing.
    fd = os.open(LOCK_FILE, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600, dir_fd=folder)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        current = status_of(folder, LOCK_FILE)
        # The previous holder may have deleted the file after it was opened here.
        if current is not None and os.path.samestat(current, os.fstat(fd)):
            return os.dup(fd)
    except BlockingIOError:
        pass
    finally:
        os.close(fd)
    return None
