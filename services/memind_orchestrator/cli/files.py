"""Files that verbs read and write at length."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click

from memind_orchestrator.cli import progress


@contextmanager
def create_private(path: Path) -> Iterator[IO[bytes]]:
    """A new file that only its owner can read. It replaces none, and is removed if the block fails."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise click.ClickException(f"{path} exists; choose another name, or remove it") from None
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
    except BaseException as error:
        path.unlink()
        if isinstance(error, OSError):
            raise click.ClickException(f"cannot write {path}: {error.strerror}") from None
        raise


@contextmanager
def with_progress(file: io.BufferedReader, doing: str) -> Iterator[IO[bytes]]:
    """`file`, with a bar that follows the reading."""
    with progress.bar(doing, os.fstat(file.fileno()).st_size or None, "B") as bar:
        yield io.BufferedReader(_CountingReader(file, bar.update), 2**20)


class _CountingReader(io.RawIOBase):
    def __init__(self, file: io.BufferedReader, advance: Callable[[int], object]) -> None:
        self._file = file
        self._advance = advance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._advance(size := self._file.readinto(buffer))
        return size
