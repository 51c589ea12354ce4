"""Progress bars. They go to standard error, only on a terminal, and only once the work has taken a while."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NoReturn

from tqdm import tqdm


def bar(label: str, total: int | None, unit: str = " events") -> tqdm[NoReturn]:
    return tqdm(desc=label, total=total, unit=unit, unit_scale=True, disable=None, delay=0.3, leave=False)


@contextmanager
def reading(file: io.BufferedReader, label: str) -> Iterator[IO[bytes]]:
    """Wrap `file` so that reading it advances a progress bar."""
    with bar(label, os.fstat(file.fileno()).st_size or None, "B") as shown:
        yield io.BufferedReader(_CountingReader(file, shown.update), 2**20)


class _CountingReader(io.RawIOBase):
    def __init__(self, file: io.BufferedReader, advance: Callable[[int], object]) -> None:
        self._file = file
        self._advance = advance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._advance(size := self._file.readinto(buffer))
        return size
