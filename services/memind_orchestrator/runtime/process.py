"""Runs a service process: logging, signals, background tasks and the clock."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import structlog
import uvloop

from memind_orchestrator.runtime import tracing

T = TypeVar("T")

log = structlog.get_logger()

_CLEANUP_SECONDS = 3.0


def run(name: str, serve: Callable[[asyncio.Event], Coroutine[Any, Any, None]]) -> None:
    """Run `serve` until it returns. SIGINT and SIGTERM set the stop event that it is given."""
    configure_logs(name)
    tracing.configure(name)
    # A batch allocates thousands of short-lived objects, which the default threshold would scan repeatedly.
    gc.freeze()
    gc.set_threshold(50_000)

    async def main() -> None:
        await serve(stop_on_signals())

    uvloop.run(main())


def stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def configure_logs(name: str) -> None:
    """Log one JSON line per entry to standard error. Tracebacks omit variables, which may be private."""
    structlog.configure(
        processors=[
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.add_log_level,
            structlog.processors.format_exc_info,
            structlog.processors.EventRenamer("action"),
            lambda _logger, _level, entry: {"service": name, **entry},
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),  # one write per line: stderr is shared
    )
    logging.getLogger("aiohttp.server").addFilter(_log_without_request_text)


def _log_without_request_text(record: logging.LogRecord) -> bool:
    """Replace aiohttp's log record of a malformed request. It quotes the bad line, which may hold a token."""
    error = record.exc_info and record.exc_info[0]
    log.warning("library_message", message=record.msg, error=error and error.__name__)
    return False


@asynccontextmanager
async def background(*work: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run `work` concurrently with the block, and cancel it at the end. If a task fails, the block fails."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(one) for one in work]
            try:
                yield
            finally:
                await _cancel_and_wait(*tasks)
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__


async def unless_stopped(stop: asyncio.Event, work: Coroutine[Any, Any, T]) -> T | None:
    """Return the result of `work`. If `stop` is set first, cancel `work` and return None."""
    task = await run_until(stop, work)
    return None if task.cancelled() else task.result()


async def run_until(
    stop: asyncio.Event, work: Coroutine[Any, Any, T], cleanup_seconds: float | None = _CLEANUP_SECONDS
) -> asyncio.Task[T]:
    """Run `work`, cancel it if `stop` is set first, and return its task once that has ended."""
    task, stopping = asyncio.create_task(work), asyncio.create_task(stop.wait())
    try:
        if not stop.is_set():
            await asyncio.wait((task, stopping), return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _cancel_and_wait(task, stopping, cleanup_seconds=cleanup_seconds)
    return task


async def _cancel_and_wait(
    *tasks: asyncio.Task[Any], cleanup_seconds: float | None = _CLEANUP_SECONDS
) -> None:
    """Cancel again every `cleanup_seconds`, because Python 3.11's `wait_for` can swallow a cancellation."""
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        await asyncio.wait(running, timeout=cleanup_seconds)


async def wait_for_event(event: asyncio.Event, seconds: float) -> bool:
    """Wait for `event`, but no longer than `seconds`. Returns whether it is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def now() -> datetime:
    """The current time, truncated to the millisecond as in the log."""
    time = datetime.now(UTC)
    return time.replace(microsecond=time.microsecond // 1000 * 1000)
