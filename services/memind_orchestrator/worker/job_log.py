"""A job's output, bounded in memory: its start and its end, with the middle counted and dropped."""

import asyncio

from memind_orchestrator.worker.live_output import LiveOutput
from memind_orchestrator.worker.redaction import Redactor

MAX_TEXT_BYTES = 4 * 1024 * 1024
"""The limit on a log or a diff. The api accepts larger artifacts."""
HEAD_BYTES = MAX_TEXT_BYTES // 4
TAIL_BYTES = MAX_TEXT_BYTES - HEAD_BYTES
# Redacting a longer log on the event loop would delay the worker's heartbeats.
_INLINE_BYTES = 64 * 1024


class JobLog:
    def __init__(self, live: LiveOutput | None = None) -> None:
        """Whatever is written also goes to `live`, which several logs may share."""
        self._live = live
        self.size = 0
        self._kept = bytearray()

    def write(self, output: bytes) -> None:
        self._keep(output)
        if self._live:
            self._live.write(output)

    def _keep(self, output: bytes) -> None:
        self.size += len(output)
        self._kept += output
        # Trimming moves megabytes, so let the excess build up first.
        if len(self._kept) > 2 * MAX_TEXT_BYTES:
            del self._kept[HEAD_BYTES:-TAIL_BYTES]

    def note(self, text: str) -> None:
        """Add a line of the worker's own."""
        if self._kept and not self._kept.endswith(b"\n"):
            self._keep(b"\n")
        if self._live:
            self._live.end_line()
        self.write(f"[worker] {text}\n".encode(errors="replace"))

    async def render(self, redactor: Redactor) -> bytes:
        if self.size <= _INLINE_BYTES:
            return self._render(redactor)
        return await asyncio.to_thread(self._render, redactor)

    def _render(self, redactor: Redactor) -> bytes:
        if self.size <= MAX_TEXT_BYTES:
            return redactor.redact(bytes(self._kept))
        head = redactor.redact(bytes(self._kept[:HEAD_BYTES]))[: -redactor.margin]
        tail = redactor.redact(bytes(self._kept[-TAIL_BYTES:]))[redactor.margin :]
        return head + f"\n[worker] cut here: the whole log was {self.size} bytes\n".encode() + tail
