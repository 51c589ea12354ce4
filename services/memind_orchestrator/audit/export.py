"""Writes and reads an export: a header, one line for each event, and a trailer. docs/audit.md has the format."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Collection, Iterator, Sequence
from functools import partial
from hashlib import sha256
from io import TextIOWrapper
from typing import IO

import msgspec

from memind_domain import routing
from memind_orchestrator.audit.entries import entry_of, row_of
from memind_orchestrator.audit.results import IntegrityError
from memind_orchestrator.runtime.terminal import printable_json
from memind_schemas.audit import ExportEntry, ExportHeader, ExportTrailer, RawRow
from memind_schemas.codec import decoder, encode
from memind_schemas.fields import MAX_MESSAGE_BYTES

PrivateBodies = Callable[[Collection[int]], Awaitable[dict[int, bytes]]]

_MAX_LINE_LENGTH = 16 * MAX_MESSAGE_BYTES
_PRIVATE_BATCH = 50  # each may be as large as a message

_encoder = msgspec.json.Encoder()


async def write(
    file: IO[bytes],
    header: ExportHeader,
    batches: AsyncIterable[list[RawRow]],
    read_private: PrivateBodies | None = None,
) -> int:
    """Write an export, and return how many events it has."""
    seal, count, last = sha256(printable_json(encode(header))), 0, 0
    file.write(_encode_lines([header]))
    async for batch in batches:
        chunk_size = _PRIVATE_BATCH if read_private else len(batch)
        for start in range(0, len(batch), chunk_size):
            rows, entries = batch[start : start + chunk_size], []
            with_private = (
                [row.position for row in rows if _may_include_private(row, header)] if read_private else []
            )
            private = await read_private(with_private) if read_private and with_private else {}
            for row in rows:
                follows = row.position == last + 1
                entries.append(entry_of(row, follows=follows, private=private.get(row.position)))
                seal.update(row.hash)
                last = row.position
            # A pager can block the write for long. A thread lets the query for the next batch finish in time.
            await asyncio.to_thread(file.write, _encode_lines(entries))
        count += len(batch)
    file.write(_encode_lines([ExportTrailer(count, seal.hexdigest())]))
    return count


def _encode_lines(items: Sequence[object]) -> bytes:
    return printable_json(_encoder.encode_lines(items))


def _may_include_private(row: RawRow, header: ExportHeader) -> bool:
    """An export of one run leaves out routing's private bodies, because they name other users."""
    return bool(row.private_digest) and not (header.selection.run_id and row.stream == routing.STREAM)


class ExportReader:
    """Iterates once over an export's rows, and raises `IntegrityError` if the file is damaged.

    It accepts any line endings, and a byte order mark.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._text = TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
        self.line = 0
        self._lines = self._nonblank_lines()
        first = next(self._lines, "")
        try:
            self.header: ExportHeader = decoder(ExportHeader).decode(first)
        except msgspec.DecodeError as error:
            cause = (
                f"this is not the header of an export in UTF-8 ({error})" if first else "the file is empty"
            )
            raise IntegrityError(cause, line=self.line or 1) from None
        self._seal = sha256(first.encode())

    def close(self) -> None:
        """Release the file without closing it."""
        self._text.detach()

    def __iter__(self) -> Iterator[RawRow]:
        decode, count, last = decoder(ExportEntry).decode, 0, self.header.selection.after or 0
        for text in self._lines:
            try:
                row = row_of(decode(text), self.line)
            except (msgspec.DecodeError, ValueError) as error:
                self._check_trailer(text, count, self._damaged(error, last))
                return
            self._seal.update(row.hash)
            count, last = count + 1, row.position
            yield row
        raise IntegrityError(
            "the export is cut off: its trailer is missing", self._next_position(last), self.line + 1
        )

    def _check_trailer(self, text: str, count: int, damaged: IntegrityError) -> None:
        try:
            trailer: ExportTrailer = decoder(ExportTrailer).decode(text)
        except msgspec.DecodeError:
            raise damaged from None
        if trailer.events != count:
            raise IntegrityError(
                f"the trailer counts {trailer.events} events, and the file has {count}", line=self.line
            )
        if trailer.seal != self._seal.hexdigest():
            raise IntegrityError(
                "the seal does not match: the header (line 1) or a hash was edited", line=self.line
            )
        if next(self._lines, None):
            raise IntegrityError("something follows the trailer", line=self.line)

    def _damaged(self, error: Exception, last: int) -> IntegrityError:
        return IntegrityError(
            f"the line is cut off or edited ({error})", self._next_position(last), self.line
        )

    def _next_position(self, last: int) -> int | None:
        return None if self.header.selection.run_id else last + 1

    def _nonblank_lines(self) -> Iterator[str]:
        for self.line, text in enumerate(iter(partial(self._text.readline, _MAX_LINE_LENGTH), ""), 1):  # noqa: B020
            if text := text.strip():
                yield text
