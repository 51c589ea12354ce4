"""Renames that cannot destroy a file which someone else has just written."""

import ctypes
import errno
import fcntl
import os
import signal
import stat
import sys
import time
from contextlib import suppress

from memind_orchestrator.worker.workspace import files
from memind_orchestrator.worker.workspace.statx import LIBC

RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2
UNSUPPORTED = frozenset({errno.EINVAL, errno.ENOSYS, errno.ENOTSUP})
WRITER_WAIT_SECONDS = 1.0


def exchange(folder: int, name: str, other_folder: int, other_name: str) -> None:
    _renameat2(folder, name, other_folder, other_name, RENAME_EXCHANGE)


def rename_no_replace(folder: int, name: str, to_folder: int, to_name: str) -> None:
    """Raises FileExistsError if the new name is taken."""
    try:
        _renameat2(folder, name, to_folder, to_name, RENAME_NOREPLACE)
        return
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
    # NFS has no such rename, but link(2) also refuses a name that is taken.
    try:
        os.link(name, to_name, src_dir_fd=folder, dst_dir_fd=to_folder, follow_symlinks=False)
    except OSError as error:
        if error.errno not in {errno.EPERM, *UNSUPPORTED}:
            raise
        # It is a folder, or the file system has no hard links.
        if files.status_of(to_folder, to_name):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), to_name) from None
        os.rename(name, to_name, src_dir_fd=folder, dst_dir_fd=to_folder)
    else:
        os.unlink(name, dir_fd=folder)


def can_exchange(folder: int, name: str, other_name: str) -> bool:
    """Tries an exchange on two files with equal content. Local Linux file systems can do it, and NFS cannot."""
    try:
        _renameat2(folder, name, folder, other_name, RENAME_EXCHANGE)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
        return False
    return True


def stays_open_for_writing(folder: int, name: str) -> bool:
    """Whether some process has the file open for writing, and does not close it within a second.

    Such a process would go on writing to a file that a rename has replaced. Ask this only on a local file
    system: NFS refuses leases for other reasons too.
    """
    deadline = time.monotonic() + WRITER_WAIT_SECONDS
    while _is_open_for_writing(folder, name):
        if time.monotonic() > deadline:
            return True
        time.sleep(0.005)
    return False


def _is_open_for_writing(folder: int, name: str) -> bool:
    status = files.status_of(folder, name)
    if sys.platform != "linux" or status is None or not stat.S_ISREG(status.st_mode):
        return False
    # Only the file's owner and root may take a lease. For others the answer is unknown, and taken as no.
    with suppress(OSError), files.closing(files.open_regular(folder, name)) as fd:
        # If the lease is broken, the default signal, SIGIO, would end this process. SIGURG is ignored.
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
        try:
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _renameat2(folder: int, name: str, to_folder: int, to_name: str, flags: int) -> None:
    call = getattr(LIBC, "renameat2", None)
    if call is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if call(folder, os.fsencode(name), to_folder, os.fsencode(to_name), flags):
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), name, None, to_name)
