"""The record of what a working copy holds, by which changes on either side are found without reading files.

A *stamp* is a hash of a file's inode, ctime, mtime, size and mode. No write leaves it as it was, since a
program cannot set ctime, except a write within the same clock tick as the one before.
"""

import os
import time
from array import array
from collections.abc import Iterable, Iterator
from operator import attrgetter

import msgspec
from msgspec import Struct

from memind_orchestrator.worker.workspace import paths
from memind_orchestrator.worker.workspace.blobs import Span
from memind_orchestrator.worker.workspace.versions import Version

UNKNOWN = 0
"""Used in place of an unreliable stamp. It never equals a real one."""
# Longer than a clock tick: on most file systems, and on those that store whole seconds (two, on FAT).
TICK_NS = 50_000_000
COARSE_TICK_NS = 2_050_000_000

_stamped_fields = attrgetter("st_ino", "st_ctime_ns", "st_mtime_ns", "st_size", "st_mode")


def stamp(status: os.stat_result) -> int:
    return hash(_stamped_fields(status))


def settled_stamp(status: os.stat_result) -> int:
    """The stamp, or UNKNOWN if the file changed so recently that it could change again within the tick."""
    tick = TICK_NS if status.st_ctime_ns % 10**9 else COARSE_TICK_NS
    return stamp(status) if status.st_ctime_ns < time.time_ns() - tick else UNKNOWN


class IndexEntry(Struct, frozen=True, array_like=True, gc=False):
    """A file or link in the copy."""

    version: Version
    source_stamp: int
    copy_stamp: int
    original: Span | None
    """Where its content is kept, if it is small text or a link."""


class FolderStamps(Struct, frozen=True, array_like=True, gc=False):
    """The stamps of one folder and of its entries, in the workspace or in the copy."""

    folder: int = UNKNOWN
    entries: bytes = b""


class Folder(Struct, frozen=True, array_like=True, gc=False):
    """One folder of the copy. Its fields stay packed until something in the folder differs."""

    mode: int = 0o700
    source: FolderStamps = FolderStamps()
    copy: FolderStamps = FolderStamps()
    disk_bytes: int = 0
    original_bytes: int = 0
    packed_subfolders: bytes = b""
    packed_names: bytes = b""
    packed_entries: bytes = b"\x90"  # An empty MessagePack array.

    def subfolders(self) -> list[str]:
        return unpack_names(self.packed_subfolders)

    def entries(self) -> dict[str, IndexEntry]:
        return dict(zip(unpack_names(self.packed_names), _entries.decode(self.packed_entries), strict=True))

    def matches(self, side: FolderStamps, fd: int) -> bool:
        """Whether the open folder and its entries still have these stamps. This is the hot path of a checkout."""
        if stamp(os.fstat(fd)) != side.folder:
            return False
        names = self.packed_names.split(b"\0") if self.packed_names else []
        lstat, fields = os.lstat, _stamped_fields
        try:
            return pack_stamps([hash(fields(lstat(name, dir_fd=fd))) for name in names]) == side.entries
        except FileNotFoundError:
            return False


Index = dict[str, Folder]
"""Every folder of the copy, by its path."""

_entries = msgspec.msgpack.Decoder(list[IndexEntry])
_folders = msgspec.msgpack.Decoder(dict[bytes, Folder])


def pack_stamps(stamps: list[int]) -> bytes:
    return array("q", stamps).tobytes()


def pack_names(names: Iterable[str]) -> bytes:
    return os.fsencode("\0".join(names))


def unpack_names(packed: bytes) -> list[str]:
    return os.fsdecode(packed).split("\0") if packed else []


def encode(index: Index) -> bytes:
    return msgspec.msgpack.encode({os.fsencode(path): folder for path, folder in index.items()})


def decode(encoded: bytes) -> Index:
    return {os.fsdecode(path): folder for path, folder in _folders.decode(encoded).items()}


def subtree(index: Index, path: str) -> Iterator[tuple[str, Folder]]:
    """The folder at `path` and all those beneath it."""
    pending = [path]
    while pending:
        path = pending.pop()
        if folder := index.get(path):
            pending += [paths.join(path, name) for name in folder.subfolders()]
            yield path, folder
