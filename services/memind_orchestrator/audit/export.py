"""An export file: a header, a line for each row, and a trailer that seals them. docs/audit.md specifies it."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Collection, Iterator
from functools import partial
from hashlib import sha256
from io import TextIOWrapper
from typing import IO

import msgspec

from memind_domain.log.replay import RawRow
from memind_domain.routing import state as routing
from memind_orchestrator.audit.entries import entry_of, row_of
from memind_orchestrator.audit.results import IntegrityError
from memind_schemas.audit import ExportEntry, ExportHeader, ExportTrailer
from memind_schemas.codec import decoder, encode
from memind_schemas.fields import MAX_MESSAGE_BYTES

PrivateBodies = Callable[[Collection[int]], Awaitable[dict[int, bytes]]]

_LONGEST_LINE = 16 * MAX_MESSAGE_BYTES
_PRIVATE_BATCH = 50  # each may be as large as a message

_encode_lines = msgspec.json.Encoder().encode_lines


async def write(
    file: IO[bytes],
    header: ExportHeader,
    batches: AsyncIterable[list[RawRow]],
    reveal: PrivateBodies | None = None,
) -> int:
    """Returns how many rows it wrote."""
    seal, count, last = sha256(encode(header)), 0, 0
    file.write(_encode_lines([header]))
    async for batch in batches:
        step = _PRIVATE_BATCH if reveal else len(batch)
        for start in range(0, len(batch), step):
            rows, entries = batch[start : start + step], []
            hidden = [row.position for row in rows if _may_reveal(row, header)] if reveal else []
            private = await reveal(hidden) if reveal and hidden else {}
            for row in rows:
                follows = row.position == last + 1
                entries.append(entry_of(row, follows=follows, private=private.get(row.position)))
                seal.update(row.hash)
                last = row.position
            # A pager may block this for long, and the next batch has a deadline to keep.
            await asyncio.to_thread(file.write, _encode_lines(entries))
        count += len(batch)
    file.write(_encode_lines([ExportTrailer(count, seal.hexdigest())]))
    return count


def _may_reveal(row: RawRow, header: ExportHeader) -> bool:
    """Routing's private bodies name other users, who are no part of one run's story."""
    return bool(row.private_digest) and not (header.selection.run_id and row.stream == routing.STREAM)


class ExportReader:
    """Reads an export once, with any line ends and with or without a BOM. What is wrong raises `IntegrityError`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._text = TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
        self.line = 0
        self._lines = self._filled_lines()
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
        """The file stays its owner's."""
        self._text.detach()

    def __iter__(self) -> Iterator[RawRow]:
        decode, count, last = decoder(ExportEntry).decode, 0, self.header.selection.after or 0
        for text in self._lines:
            try:
                row = row_of(decode(text), self.line)
            except (msgspec.DecodeError, ValueError) as error:
                self._finish(text, count, self._damaged(error, last))
                return
            self._seal.update(row.hash)
            count, last = count + 1, row.position
            yield row
        raise IntegrityError("the export is cut off: its trailer is missing", self._next(last), self.line + 1)

    def _finish(self, text: str, count: int, damaged: IntegrityError) -> None:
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
        return IntegrityError(f"the line is cut off or edited ({error})", self._next(last), self.line)

    def _next(self, last: int) -> int | None:
        return None if self.header.selection.run_id else last + 1

    def _filled_lines(self) -> Iterator[str]:
        for self.line, text in enumerate(iter(partial(self._text.readline, _LONGEST_LINE), ""), 1):  # noqa: B020
            if text := text.strip():
                yield text
