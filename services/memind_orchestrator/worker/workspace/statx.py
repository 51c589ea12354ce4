"""Facts about a file that Linux's statx(2) reports and `os.stat` does not."""

import ctypes
import os
import struct
from pathlib import Path
from typing import NamedTuple

from memind_orchestrator.worker.workspace.errors import translate_os_errors
from memind_orchestrator.worker.workspace.files import closing

LIBC = ctypes.CDLL(None, use_errno=True)
AT_SYMLINK_NOFOLLOW = 0x100
STATX_BTIME = 0x800
STATX_MNT_ID = 0x1000
STATX_ATTR_IMMUTABLE = 0x10
STATX_ATTR_APPEND = 0x20
# stx_mask, stx_attributes, stx_btime and stx_mnt_id, within the 256 bytes of `struct statx`.
LAYOUT = struct.Struct("=I4xQ64xqI52xQ104x")


class ExtendedStatus(NamedTuple):
    """A field is None or False where the system does not report it."""

    birth_ns: int | None = None
    mount_id: int | None = None
    immutable: bool = False
    """Set with chattr +i or +a, either of which makes a rename fail."""


def extended_status(folder: int, name: str = ".") -> ExtendedStatus:
    buffer = ctypes.create_string_buffer(LAYOUT.size)
    call = getattr(LIBC, "statx", None)
    if not call or call(folder, os.fsencode(name), AT_SYMLINK_NOFOLLOW, STATX_BTIME | STATX_MNT_ID, buffer):
        return ExtendedStatus()
    mask, attributes, seconds, nanoseconds, mount_id = LAYOUT.unpack(buffer)
    return ExtendedStatus(
        seconds * 10**9 + nanoseconds if mask & STATX_BTIME else None,
        mount_id if mask & STATX_MNT_ID else None,
        bool(attributes & (STATX_ATTR_IMMUTABLE | STATX_ATTR_APPEND)),
    )


def storage_id(folder: Path) -> str:
    """Identifies a folder as "INODE-BIRTHTIME", or as "INODE" where no birth time is reported.

    No copy of the folder has both. Unlike a path or a device number, they are the same in every container,
    on every NFS client and after a reboot.
    """
    with translate_os_errors(f"examine {str(folder)!r}"), closing(os.open(folder, os.O_RDONLY)) as fd:
        inode, birth = os.fstat(fd).st_ino, extended_status(fd).birth_ns
    return f"{inode:x}-{birth:x}" if birth else f"{inode:x}"
