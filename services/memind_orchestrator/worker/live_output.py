"""Sends an attempt's output to the api while the attempt runs. Writing never waits for the api."""

import asyncio
import codecs
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from memind_orchestrator.runtime.process import background, log, wait_for_event
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.worker.redaction import Redactor, StreamRedactor
from memind_schemas.errors import Refusal
from memind_schemas.output import MAX_BATCH_BYTES, OutputBatch

MAX_UNSENT_BYTES = 4 * MAX_BATCH_BYTES
"""Beyond this, the oldest unsent output is skipped, so that followers see the latest lines."""
BATCH_SECONDS = 0.25
LAST_BATCH_SECONDS = 0.5
"""How long an attempt that is otherwise ready to complete waits for its last batch."""

_SendBatch = Callable[[OutputBatch], Awaitable[None]]


class LiveOutput:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._lock = threading.Lock()  # the pipeline's threads write notes
        self._unsent = bytearray()
        self._skipped = 0
        self._in_line = False
        self._closed = asyncio.Event()
        self._stream = StreamRedactor(redactor)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._offset = 0
        self._has_sent = False

    def write(self, output: bytes) -> None:
        if not output:
            return
        with self._lock:
            self._unsent += output
            self._in_line = not output.endswith(b"\n")
            if (excess := len(self._unsent) - MAX_UNSENT_BYTES) > 0:
                del self._unsent[:excess]
                self._skipped += excess

    def end_line(self) -> None:
        if self._in_line:
            self.write(b"\n")

    def close(self) -> None:
        """Say that nothing more will be written. The last batch is sent at once."""
        self._closed.set()

    @asynccontextmanager
    async def sending(self, send: _SendBatch) -> AsyncIterator[None]:
        """Send batches for the length of the block. Call `close` early, so that the last one overlaps other work."""
        done = asyncio.Event()

        async def run() -> None:
            try:
                await self._send_until_closed(send)
            except Refusal as refusal:
                log.info("live_output_stopped", cause=refusal.message)
            done.set()

        async with background(run()):
            yield
            self.close()
            if self._has_sent:
                await wait_for_event(done, LAST_BATCH_SECONDS)

    async def _send_until_closed(self, send: _SendBatch) -> None:
        last = False
        while not last:
            last = await wait_for_event(self._closed, BATCH_SECONDS)
            if last and not self._has_sent:
                return  # followers read an attempt without live output from its artifacts
            for batch in self._take_batches(last):
                self._has_sent = True
                await retry_forever("live_output", partial(send, batch))

    def _take_batches(self, last: bool) -> list[OutputBatch]:
        with self._lock:
            output, skipped = bytes(self._unsent), self._skipped
            self._unsent, self._skipped = bytearray(), 0
        if skipped:
            output = self._restart_after_gap(output, skipped)
        content = self._decoder.decode(self._stream.feed(output, last=last), last).encode()
        batches: list[OutputBatch] = []
        while content or (last and not batches):
            text, size = codecs.utf_8_decode(content[:MAX_BATCH_BYTES], "strict", False)  # whole characters
            content = content[size:]
            batches.append(OutputBatch(self._offset, text, last and not content))
            self._offset += size
        return batches

    def _restart_after_gap(self, output: bytes, skipped: int) -> bytes:
        """Return `output` without its first bytes, which may be the end of a secret that the gap cut."""
        margin = self._redactor.margin
        self._stream = StreamRedactor(self._redactor)
        self._decoder.reset()
        self._decoder.decode(self._stream.feed(output[:margin]))
        self._offset += skipped + margin
        return output[margin:]
