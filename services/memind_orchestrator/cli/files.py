"""Reads request files, and creates output files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO, TypeVar

import click

from memind_schemas.fields import MAX_MESSAGE_BYTES
from memind_schemas.plan.files import parse_file

T = TypeVar("T")


def parse(file: BinaryIO, kind: type[T]) -> T:
    """Read a plan, a catalogue update or a run's input from a YAML or JSON file."""
    return parse_file(file.read(MAX_MESSAGE_BYTES + 1), kind)


@contextmanager
def create_private(path: Path) -> Iterator[IO[bytes]]:
    """Create a file that only its owner can read. It never overwrites, and is removed if the block fails."""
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
