"""File operations that go through folder descriptors, and so never follow a symbolic link."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event

from memind_orchestrator.worker.workspace import paths
from memind_orchestrator.worker.workspace.errors import raise_if_set

FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# O_NONBLOCK, in case the file has just been replaced by a FIFO.
READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
CREATE_FLAGS = os.O_RDWR | os.O_CREAT | os.O_EXCL
# The path does not exist, or something on the way to it is not a real folder.
ABSENT = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ELOOP})
CHUNK_BYTES = 1024 * 1024
PERMISSIONS = 0o777


@contextmanager
def closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def open_folder(root: int, path: str) -> int:
    """Opens the folder at `path` beneath `root`. Fails if any part of the path is a link."""
    first, *rest = (path or ".").split("/")
    fd = os.open(first, FOLDER_FLAGS, dir_fd=root)
    for name in rest:
        above = fd
        try:
            fd = os.open(name, FOLDER_FLAGS, dir_fd=above)
        finally:
            os.close(above)
    return fd


@contextmanager
def folder_if_present(root: int, path: str) -> Iterator[int | None]:
    try:
        fd = open_folder(root, path)
    except OSError as error:
        if error.errno not in ABSENT:
            raise
        fd = None
    try:
        yield fd
    finally:
        if fd is not None:
            os.close(fd)


class FolderOpener:
    """Opens the folders beneath one root during a walk. The last parent stays open for its other children."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._parent = ("", os.dup(root))

    def open(self, path: str) -> int:
        name = paths.split(path)[1]
        return os.open(name or ".", FOLDER_FLAGS, dir_fd=self.parent_of(path))

    def parent_of(self, path: str) -> int:
        """A descriptor that stays valid until the next call."""
        folder = paths.parent(path)
        if folder != self._parent[0]:
            previous = self._parent[1]
            self._parent = (folder, open_folder(self._root, folder))
            os.close(previous)
        return self._parent[1]

    def close(self) -> None:
        os.close(self._parent[1])


@contextmanager
def open_tree(base: os.PathLike[str], path: str = "") -> Iterator[FolderOpener]:
    with closing(os.open(base, FOLDER_FLAGS)) as above, closing(open_folder(above, path)) as root:
        tree = FolderOpener(root)
        try:
            yield tree
        finally:
            tree.close()


def list_folder(fd: int) -> tuple[list[str], list[str]]:
    """The names of everything that is not a folder, and the names of the folders."""
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(fd) as entries:
        for entry in entries:
            (folders if entry.is_dir(follow_symlinks=False) else files).append(entry.name)
    return files, folders


def status_of(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def open_regular(folder: int, name: str) -> int:
    """Opens a file that the caller has just seen to be regular. Fails if it no longer is."""
    fd = os.open(name, READ_FLAGS, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise FileNotFoundError(errno.ENOENT, "it is no longer a regular file", name)
    return fd


def read_small_file(root: int, path: str, max_bytes: int) -> bytes | None:
    """The content, or None unless `path` is a readable regular file of at most `max_bytes`."""
    folder, name = paths.split(path)
    with suppress(OSError), closing(open_folder(root, folder)) as parent:
        status = os.lstat(name, dir_fd=parent)
        if stat.S_ISREG(status.st_mode) and status.st_size <= max_bytes:
            with closing(open_regular(parent, name)) as fd:
                return read_up_to(fd, status.st_size)
    return None


def read_up_to(fd: int, size: int) -> bytes:
    content = os.read(fd, size)
    while len(content) < size and (more := os.read(fd, size - len(content))):
        content += more
    return content


def write_all(fd: int, content: bytes, offset: int = 0) -> None:
    written = os.pwrite(fd, content, offset)
    while written < len(content):
        written += os.pwrite(fd, content[written:], offset + written)


def create_file(folder: int, name: str, content: bytes = b"", mode: int = 0o600, sync: bool = False) -> None:
    with closing(os.open(name, CREATE_FLAGS, mode, dir_fd=folder)) as fd:
        os.fchmod(fd, mode)  # Whatever the umask is.
        write_all(fd, content)
        if sync:
            os.fsync(fd)


def make_accessible(folder: int, name: str) -> None:
    """Gives the owner full access to the subfolder `name`, if it lacks any."""
    mode = os.lstat(name, dir_fd=folder).st_mode
    if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
        try:
            os.chmod(name, stat.S_IMODE(mode) | stat.S_IRWXU, dir_fd=folder, follow_symlinks=False)
        except (NotImplementedError, ValueError):  # How Python reports ENOTSUP here.
            raise OSError(errno.ENOTSUP, "its mode cannot be changed safely", name) from None


def remove(folder: int, name: str, stop: Event | None = None) -> None:
    """Removes a file, or a folder of any depth and any modes. It holds two descriptors at most."""
    status = status_of(folder, name)
    if status is None:
        return
    if not stat.S_ISDIR(status.st_mode):
        os.unlink(name, dir_fd=folder)
        return
    fd = os.dup(folder)
    # For each folder on the way down: its inode, and the subfolders that it still holds.
    stack = [(os.fstat(fd).st_ino, [name])]
    try:
        while stack[0][1]:
            remaining = stack[-1][1]
            if not remaining:
                fd = _step_into(fd, "..")
                stack.pop()
                if os.fstat(fd).st_ino != stack[-1][0]:
                    raise OSError(errno.EBUSY, "it was moved while it was being removed", name)
                os.rmdir(stack[-1][1].pop(), dir_fd=fd)
                continue
            make_accessible(fd, remaining[-1])
            fd = _step_into(fd, remaining[-1])
            files, folders = list_folder(fd)
            stack.append((os.fstat(fd).st_ino, folders))
            for file in files:
                raise_if_set(stop)
                os.unlink(file, dir_fd=fd)
            raise_if_set(stop)
    finally:
        os.close(fd)


def remove_others(folder: int, keep: set[str], stop: Event | None = None) -> None:
    for name in set(os.listdir(folder)) - keep:
        remove(folder, name, stop)


def _step_into(fd: int, name: str) -> int:
    inner = os.open(name, FOLDER_FLAGS, dir_fd=fd)
    os.close(fd)
    return inner
