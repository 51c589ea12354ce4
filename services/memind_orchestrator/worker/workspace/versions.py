"""What a path holds at one moment, in a form that can be compared and stored."""

import os
import stat
from collections.abc import Callable
from threading import Event
from typing import Literal

from msgspec import Struct
from xxhash import xxh3_128, xxh3_128_digest

from memind_orchestrator.worker.workspace import files, git_index, paths
from memind_orchestrator.worker.workspace.errors import raise_if_set

Kind = Literal["file", "link", "folder", "special"]


class Version(Struct, frozen=True, array_like=True, gc=False):
    kind: Kind
    mode: int = 0
    """The nine permission bits of a file or folder. Setuid and setgid bits are never copied or applied."""
    digest: bytes = b""
    """The digest of a file's content, or of a link's target."""


def is_folder(version: Version | None) -> bool:
    return version is not None and version.kind == "folder"


def same_content(one: Version | None, other: Version | None) -> bool:
    """Whether they are equal except for their modes."""
    if one is None or other is None:
        return one is other
    return (one.kind, one.digest) == (other.kind, other.digest)


def digest_of(content: bytes) -> bytes:
    return xxh3_128_digest(content)


def link_version(target: str) -> Version:
    return Version("link", 0, digest_of(os.fsencode(target)))


def digest_content(content: bytes, path: str) -> bytes:
    """A git index is digested without its cached file status, so that `git status` does not count as a change."""
    return digest_of(git_index.without_cached_status(content) if _is_git_index(path) else content)


def digest_file(
    fd: int,
    path: str,
    size: int,
    stop: Event | None = None,
    on_chunk: Callable[[bytes], object] | None = None,
) -> bytes:
    """`digest_content` for an open file of about `size` bytes, which it reads to its end."""
    is_index = _is_git_index(path) and size <= git_index.MAX_BYTES
    digest, index = xxh3_128(), []
    wanted = min(max(size, 4096), files.CHUNK_BYTES)
    while chunk := os.read(fd, wanted):
        raise_if_set(stop)
        if on_chunk:
            on_chunk(chunk)
        if is_index:
            index.append(chunk)
        else:
            digest.update(chunk)
    return digest_content(b"".join(index), path) if is_index else digest.digest()


def _is_git_index(path: str) -> bool:
    return path.endswith("/index") and paths.is_git(path)


def read_version(folder: int | None, name: str, path: str, stop: Event | None = None) -> Version | None:
    """What `name` holds now, or None if it or its folder is missing. `path` is its place in the workspace."""
    if folder is None or (status := files.status_of(folder, name)) is None:
        return None
    mode = status.st_mode & files.PERMISSIONS
    if stat.S_ISDIR(status.st_mode):
        return Version("folder", mode)
    try:
        if stat.S_ISLNK(status.st_mode):
            return link_version(os.readlink(name, dir_fd=folder))
        if stat.S_ISREG(status.st_mode):
            with files.closing(files.open_regular(folder, name)) as fd:
                return Version("file", mode, digest_file(fd, path, status.st_size, stop))
    except FileNotFoundError:
        return None
    return Version("special")
