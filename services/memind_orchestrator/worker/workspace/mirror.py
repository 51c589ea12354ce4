"""Brings a working copy up to date with its workspace, and removes what an attempt left in it."""

import fcntl
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

import msgspec

from memind_orchestrator.worker.workspace import files, paths, repositories
from memind_orchestrator.worker.workspace.blobs import BlobFile
from memind_orchestrator.worker.workspace.errors import from_os_error, raise_if_set
from memind_orchestrator.worker.workspace.index import (
    UNKNOWN,
    Folder,
    FolderStamps,
    Index,
    IndexEntry,
    pack_names,
    pack_stamps,
    settled_stamp,
    stamp,
    subtree,
)
from memind_orchestrator.worker.workspace.links import Links
from memind_orchestrator.worker.workspace.versions import Version, digest_content, digest_file, link_version

FICLONE = 0x40049409
MAX_ORIGINAL_BYTES = 256 * 1024
BLOCK_BYTES = 4096
ZEROS = bytes(files.CHUNK_BYTES)


@dataclass(frozen=True)
class CheckoutOptions:
    """See `WorkingCopies.checkout`."""

    read_only: frozenset[str]
    mounted: bool
    git_read_only: bool
    keep_owners: bool


@dataclass
class FolderState:
    """The unpacked record of a folder, while the folder is being changed."""

    mode: int
    source_stamp: int
    entries: dict[str, IndexEntry]
    subfolders: set[str]
    disk_bytes: dict[str, int] = field(default_factory=dict)


class Mirror:
    """A copy of a workspace, with its index and the original content of its small text files.

    The originals are the old side of a diff, which the workspace cannot supply once someone has edited it.
    """

    def __init__(
        self, source: Path, home: Path, tree: str, index: Index, originals: BlobFile, options: CheckoutOptions
    ) -> None:
        """The copy is the folder `tree` beneath `home`. Temporary files go in `home` too."""
        self.source = source
        self.home = home
        self.tree = tree
        self.path = home / tree
        self.index = index
        self.originals = originals
        self.options = options
        self.links = Links(str(source), str(self.path))
        self.mounts: list[Path] = []
        self.cloned_git: dict[str, Path] = {}
        """For each `.git` that stands in for a repository elsewhere, the temporary folder it is copied from."""
        self._reflinks = sys.platform == "linux"

    def sync(self, stop: Event | None) -> None:
        """Makes the copy equal to the workspace. If this fails, the index still describes the copy."""
        with files.open_tree(self.source) as source, files.open_tree(self.home, self.tree) as copy:
            pending = [""]
            while pending:
                raise_if_set(stop)
                path = pending.pop()
                try:
                    self._sync_folder(source, copy, path, stop)
                except OSError as error:
                    raise self._copy_failed(error, path) from error
                pending += [paths.join(path, name) for name in self.index[path].subfolders()]

    def reset(self, folders: Iterable[str] | None = None) -> None:
        """Removes everything that differs from the index. The next sync copies what is then missing.

        `folders` limits it to those, which must come in the order of a walk from the top.
        """
        with files.open_tree(self.home, paths.parent(self.tree)) as above:
            files.make_accessible(above.parent_of(""), self.path.name)
            files.remove_others(above.parent_of(""), {self.path.name})
        with files.open_tree(self.home, self.tree) as copy:
            for path in self.writable_folders() if folders is None else folders:
                with files.closing(self._open_copy(copy, path)) as fd:
                    folder = self.index[path]
                    if not folder.matches(folder.copy, fd):
                        with self._editing(path, fd):
                            pass

    def writable_folders(self) -> Iterator[str]:
        """Walks the index from the top. The caller may change a folder's record before the walk goes on."""
        pending = [""]
        while pending:
            path = pending.pop()
            if path in self.index and not self.is_read_only(path):
                yield path
                pending += [paths.join(path, name) for name in self.index[path].subfolders()]

    def is_read_only(self, path: str) -> bool:
        return path == ".git" and self.options.git_read_only

    def _sync_folder(
        self, source: files.FolderOpener, copy: files.FolderOpener, path: str, stop: Event | None
    ) -> None:
        with ExitStack() as stack:
            to = self._open_copy(copy, path)
            stack.callback(os.close, to)
            fd = self._open_source(source, path)
            if fd is not None:
                stack.callback(os.close, fd)
                if self._is_current(path, fd, to):
                    return
            with self._editing(path, to) as state:
                state.source_stamp = UNKNOWN
                self._update(path, fd, to, state, stop)

    def _is_current(self, path: str, fd: int, to: int) -> bool:
        folder = self.index.get(path)
        # Checking the copy's folder stamp notices files that were deleted while it was idle, say by a
        # cleaner of old files. Those would otherwise count as the next agent's deletions.
        if folder is None or stamp(os.fstat(to)) != folder.copy.folder:
            return False
        if len(paths.split(path)[1]) == 2 and paths.is_git_object(path):
            return stamp(os.fstat(fd)) == folder.source.folder  # Git never rewrites a loose object.
        return folder.matches(folder.source, fd)

    def _open_source(self, source: files.FolderOpener, path: str) -> int | None:
        """None if the folder is to be left empty."""
        for dot_git, clone in self.cloned_git.items():
            if paths.is_within(path, dot_git):
                return os.open(f"{clone}{path.removeprefix(dot_git)}", files.FOLDER_FLAGS)
        if path in self.options.read_only:
            self.mounts.append(self.source / path)
            return None
        try:
            return source.open(path)
        except OSError as error:
            if error.errno not in files.ABSENT:
                raise
            return None  # It was deleted a moment ago.

    def _open_copy(self, copy: files.FolderOpener, path: str) -> int:
        try:
            return copy.open(path)
        except PermissionError:
            files.make_accessible(copy.parent_of(path), paths.split(path)[1])
            return copy.open(path)

    @contextmanager
    def _editing(self, path: str, fd: int) -> Iterator[FolderState]:
        """Removes what does not belong in the copy's folder, lets the caller change it, and records the result."""
        folder = self.index.get(path, Folder())
        state = FolderState(folder.mode, folder.source.folder, folder.entries(), set(folder.subfolders()))
        if os.fstat(fd).st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.fchmod(fd, stat.S_IRWXU)
        try:
            self._remove_changed(path, fd, state)
            yield state
        except BaseException:
            self._record(path, state, UNKNOWN)
            raise
        os.fchmod(fd, state.mode)
        self._record(path, state, stamp(os.fstat(fd)))

    def _remove_changed(self, path: str, fd: int, state: FolderState) -> None:
        names, subfolders = files.list_folder(fd)
        for name in names:
            status = os.lstat(name, dir_fd=fd)
            if (entry := state.entries.get(name)) and entry.copy_stamp == stamp(status):
                state.disk_bytes[name] = status.st_blocks * 512
            else:
                os.unlink(name, dir_fd=fd)
        for name in set(subfolders) - state.subfolders:
            files.remove(fd, name)
        for name in [
            *(state.entries.keys() - state.disk_bytes.keys()),
            *state.subfolders.difference(subfolders),
        ]:
            self._forget(path, name, state)

    def _forget(self, path: str, name: str, state: FolderState) -> None:
        """Drops a file or subfolder from the index, and erases its originals."""
        state.source_stamp = UNKNOWN
        state.disk_bytes.pop(name, None)
        state.subfolders.discard(name)
        dropped = [state.entries.pop(name)] if name in state.entries else []
        for inner, folder in subtree(self.index, paths.join(path, name)):
            del self.index[inner]
            dropped += [entry for entry in folder.entries().values() if entry.original]
        for entry in dropped:
            if entry.original:
                self.originals.erase(entry.original)

    def _record(self, path: str, state: FolderState, copy_stamp: int) -> None:
        entries = list(state.entries.values())
        self.index[path] = Folder(
            mode=state.mode,
            source=FolderStamps(state.source_stamp, pack_stamps([entry.source_stamp for entry in entries])),
            copy=FolderStamps(copy_stamp, pack_stamps([entry.copy_stamp for entry in entries])),
            disk_bytes=BLOCK_BYTES + sum(state.disk_bytes.values()),
            original_bytes=sum(entry.original.size for entry in entries if entry.original),
            packed_subfolders=pack_names(state.subfolders),
            packed_names=pack_names(state.entries),
            packed_entries=msgspec.msgpack.encode(entries),
        )

    def _update(self, path: str, fd: int | None, to: int, state: FolderState, stop: Event | None) -> None:
        """Makes the copy's folder `to` hold what the workspace's folder `fd` holds."""
        source_stamp, names, subfolders = UNKNOWN, list[str](), list[str]()
        if fd is not None:
            status = os.fstat(fd)
            source_stamp, state.mode = settled_stamp(status), status.st_mode & files.PERMISSIONS
            names, subfolders = files.list_folder(fd)
            self._keep_owner(to, status)
        subfolders = [name for name in subfolders if not paths.is_reserved(name)]
        in_git = paths.is_git(path)
        if in_git:  # A lock that the owner's git holds just now would block the agent's git for good.
            names = [name for name in names if not name.endswith(".lock")]
        elif ".git" in names:
            source_stamp = UNKNOWN  # The repository that it names can change while this folder does not.
            if self._clone_external_git(path):
                names.remove(".git")
                subfolders.append(".git")
        for name in [*(state.entries.keys() - names), *state.subfolders.difference(subfolders)]:
            files.remove(to, name, stop)
            self._forget(path, name, state)
        for name in set(subfolders) - state.subfolders:
            os.mkdir(name, dir_fd=to)
            state.subfolders.add(name)
        if fd is not None:
            for name in names:
                raise_if_set(stop)
                try:
                    self._update_entry(path, name, fd, to, state, in_git, stop)
                except FileNotFoundError:
                    source_stamp = UNKNOWN  # It was deleted a moment ago.
                    files.remove(to, name)
                    self._forget(path, name, state)
                except OSError as error:
                    raise self._copy_failed(error, paths.join(path, name)) from error
        state.source_stamp = source_stamp

    def _clone_external_git(self, path: str) -> bool:
        git = repositories.external_git_folder(self.source / path, self.source)
        if git is None:
            return False
        clone = self.home / f"git-{len(self.cloned_git)}"
        self.mounts += [store for store in repositories.build_clone(git, clone) if store not in self.mounts]
        self.cloned_git[paths.join(path, ".git")] = clone
        return True

    def _update_entry(
        self, folder: str, name: str, fd: int, to: int, state: FolderState, in_git: bool, stop: Event | None
    ) -> None:
        status = os.lstat(name, dir_fd=fd)
        if entry := state.entries.get(name):
            if entry.source_stamp == stamp(status):
                return
            os.unlink(name, dir_fd=to)
            self._forget(folder, name, state)
        path, source_stamp = paths.join(folder, name), settled_stamp(status)
        if stat.S_ISREG(status.st_mode):
            version, content, copied = self._copy_file(path, name, fd, to, status, stop)
        elif stat.S_ISLNK(status.st_mode):
            target = os.readlink(name, dir_fd=fd)
            version, content = link_version(target), os.fsencode(target)
            if redirected := self.links.redirected(path, target):
                source_stamp = UNKNOWN  # The next attempt may see the copy at another path.
                target = target if self.options.mounted else redirected
            os.symlink(target, name, dir_fd=to)
            copied = os.lstat(name, dir_fd=to)
        else:
            return
        original = None if content is None or in_git else self.originals.append(content)
        state.entries[name] = IndexEntry(version, source_stamp, stamp(copied), original)
        state.disk_bytes[name] = copied.st_blocks * 512

    def _copy_file(
        self, path: str, name: str, folder: int, to_folder: int, status: os.stat_result, stop: Event | None
    ) -> tuple[Version, bytes | None, os.stat_result]:
        """Returns the file's version, its content if that is small text, and the status of the new copy."""
        size, mode = status.st_size, status.st_mode & files.PERMISSIONS
        fd, to, content = files.open_regular(folder, name), None, None
        try:
            to = os.open(name, files.CREATE_FLAGS, mode, dir_fd=to_folder)
            cloned = self._reflinks and size > 0 and self._reflink(fd, to)
            if size > MAX_ORIGINAL_BYTES:
                digest = (
                    digest_file(to, path, size, stop) if cloned else _copy_chunks(fd, to, path, size, stop)
                )
            else:
                # If the file has grown since `status`, so that this reads only part, its stamp has changed too.
                content = files.read_up_to(to if cloned else fd, size)
                digest = digest_content(content, path)
                if not cloned:
                    files.write_all(to, content)
            self._keep_owner(to, status)
            os.utime(to, ns=(status.st_atime_ns, status.st_mtime_ns))
            copied = os.fstat(to)
            if copied.st_mode & files.PERMISSIONS != mode:  # The umask removed some permission bits.
                os.fchmod(to, mode)
                copied = os.fstat(to)
        finally:
            os.close(fd)
            if to is not None:
                os.close(to)
        return Version("file", mode, digest), None if content is None or b"\0" in content else content, copied

    def _reflink(self, fd: int, to: int) -> bool:
        try:
            fcntl.ioctl(to, FICLONE, fd)
        except OSError:
            self._reflinks = False
        return self._reflinks

    def _keep_owner(self, fd: int, status: os.stat_result) -> None:
        if self.options.keep_owners:
            with suppress(PermissionError):
                os.fchown(fd, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)

    def _copy_failed(self, error: OSError, path: str) -> Exception:
        action = f"copy {str(self.source / path)!r} to the working copy in {str(self.home)!r}"
        return from_os_error(error, action, if_denied="unreadable_file")


def _copy_chunks(fd: int, to: int, path: str, size: int, stop: Event | None) -> bytes:
    """Returns the file's digest. Chunks of zeros become holes, so that a sparse file stays sparse."""
    offset = 0

    def write(chunk: bytes) -> None:
        nonlocal offset
        if not ZEROS.startswith(chunk):
            files.write_all(to, chunk, offset)
        offset += len(chunk)

    digest = digest_file(fd, path, size, stop, write)
    os.ftruncate(to, offset)
    return digest
