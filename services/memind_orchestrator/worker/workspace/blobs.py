"""Many files' contents in one append-only file, which is far cheaper than a file for each."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from memind_orchestrator.worker.workspace.files import CHUNK_BYTES, write_all


class Span(Struct, frozen=True, array_like=True, gc=False):
    offset: int
    size: int


class BlobFile:
    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self.size = os.fstat(self._fd).st_size

    def append(self, content: bytes) -> Span:
        span = Span(self.size, len(content))
        write_all(self._fd, content, self.size)
        self.size += span.size
        return span

    def read(self, span: Span) -> bytes:
        return b"".join(self.chunks(span))

    def chunks(self, span: Span) -> Iterator[bytes]:
        end = span.offset + span.size
        for offset in range(span.offset, end, CHUNK_BYTES):
            yield os.pread(self._fd, min(CHUNK_BYTES, end - offset), offset)

    def erase(self, span: Span) -> None:
        write_all(self._fd, bytes(span.size), span.offset)

    def truncate(self, size: int) -> None:
        os.ftruncate(self._fd, size)
        self.size = size

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1  # A later read fails, rather than reading whichever file gets the number next.
