"""The life of a service process: its logs, its signals, and how it rides out an outage."""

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


def run(name: str, serve: Callable[[asyncio.Event], Coroutine[Any, Any, None]]) -> None:
    """Run `serve` until it returns. SIGINT and SIGTERM set the event that asks it to."""
    configure_logs(name)
    tracing.configure(name)
    # A batch is thousands of short-lived objects; the default threshold would scan them again and again.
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
    """A JSON line an entry on standard error. Tracebacks show no variables, which may be private."""
    structlog.configure(
        processors=[
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.add_log_level,
            structlog.processors.format_exc_info,
            structlog.processors.EventRenamer("action"),
            lambda _logger, _level, entry: {"service": name, **entry},
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),  # one write a line: processes share it
    )
    logging.getLogger("aiohttp.server").addFilter(_without_the_request)


def _without_the_request(record: logging.LogRecord) -> bool:
    """aiohttp's account of a malformed request quotes the bad line, which may hold a token."""
    error = record.exc_info and record.exc_info[0]
    log.warning("library_message", message=record.msg, error=error and error.__name__)
    return False


@asynccontextmanager
async def background(*work: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run `work` beside the block, and cancel it when the block ends. If any fails, so does the block."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(one) for one in work]
            try:
                yield
            finally:
                await _cancel(*tasks)
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__


async def unless_stopped(stop: asyncio.Event, work: Coroutine[Any, Any, T]) -> T | None:
    """The result of `work`, or None if `stop` is set first, which cancels it."""
    task, stopping = asyncio.create_task(work), asyncio.create_task(stop.wait())
    try:
        if not stop.is_set():
            await asyncio.wait((task, stopping), return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _cancel(task, stopping)
    return None if task.cancelled() else task.result()


async def _cancel(*tasks: asyncio.Task[Any]) -> None:
    """Insists: Python 3.11's `wait_for`, which the libraries use, can swallow a cancellation."""
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        await asyncio.wait(running, timeout=3)


async def wait_for_event(event: asyncio.Event, seconds: float) -> bool:
    """Wait for `event`, but no longer than `seconds`. Returns whether it is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def now() -> datetime:
    """The time to the millisecond, as the log keeps it."""
    time = datetime.now(UTC)
    return time.replace(microsecond=time.microsecond // 1000 * 1000)
