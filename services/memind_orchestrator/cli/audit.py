"""`audit`: export, head, verify and replay."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import closing, nullcontext
from datetime import UTC, datetime, timedelta
from io import BufferedReader
from pathlib import Path
from typing import TypeVar

import click
import uvloop
from msgspec import to_builtins

from memind_orchestrator.audit import run_history
from memind_orchestrator.audit.export import ExportReader, write
from memind_orchestrator.audit.logs import DatabaseLogReader, LogReader, open_log
from memind_orchestrator.audit.results import IntegrityError, VerificationReport
from memind_orchestrator.audit.verify import verify_export, verify_log
from memind_orchestrator.cli import arguments, files, output, progress, timeline
from memind_orchestrator.cli.options import data_dir_option, json_option
from memind_schemas.audit import Anchor, ExportHeader, LogSelection, RawRow, Replay

T = TypeVar("T")


def _with_log(data_dir: Path | None, work: Callable[[LogReader], Awaitable[T]]) -> T:
    async def run() -> T:
        async with open_log(data_dir) as log:
            return await work(log)

    return uvloop.run(run())


@click.group()
def audit() -> None:
    """Export, verify and replay the log.

    These read the database if MEMIND_ORCHESTRATOR_DATABASE_URL is known, and otherwise ask the api.
    """


@audit.command()
@click.option("--at", "time", type=arguments.time, metavar="TIME", help="Print the head as of this time.")
@json_option
@data_dir_option
def head(time: datetime | None, as_json: bool, data_dir: Path | None) -> None:
    """Print the log's last position and hash. Keep it elsewhere, as an anchor for `audit verify`."""
    anchor = _with_log(data_dir, lambda log: log.head(time))
    (output.json if as_json else click.echo)(anchor)


@audit.command()
@click.option(
    "--run",
    "run_id",
    type=arguments.run_id,
    metavar="ID",
    help="Only this run, its jobs and Portal's events.",
)
@click.option(
    "--from", "start", type=arguments.position_or_time, metavar="POSITION|TIME", help="Start at this event."
)
@click.option(
    "--to", "end", type=arguments.position_or_time, metavar="POSITION|TIME", help="End at this event."
)
@click.option("--private", is_flag=True, help="Include private bodies. Needs database credentials.")
@click.option(
    "-o", "--output", "path", type=click.Path(dir_okay=False, path_type=Path), help="Write to this new file."
)
@data_dir_option
def export(
    run_id: str | None,
    start: int | datetime | None,
    end: int | datetime | None,
    private: bool,
    path: Path | None,
    data_dir: Path | None,
) -> None:
    """Write the log, or a part of it, as JSON Lines."""
    if run_id and start is not None:
        raise click.UsageError("a run is exported from its beginning; leave out --from")

    async def work(log: LogReader) -> int:
        reveal = log.private_bodies if private and isinstance(log, DatabaseLogReader) else None
        if private and not reveal:
            raise click.ClickException("--private needs the database: set MEMIND_ORCHESTRATOR_DATABASE_URL")
        head = await log.head()
        selection = await _select(log, head, run_id, start, end)
        if run_id:
            await log.page(selection, None)  # an unknown run is refused before anything is written
        total = None if run_id else (selection.through or head.position) - (selection.after or 0)

        async def batches() -> AsyncIterator[list[RawRow]]:
            with progress.bar("Exporting", total) as bar:
                async for rows in log.batches(selection):
                    yield rows
                    bar.update(len(rows))

        header = ExportHeader("memind-audit-export-v1", datetime.now(UTC), head, selection)
        with files.create_private(path) if path else nullcontext(sys.stdout.buffer) as file:
            return await write(file, header, batches(), reveal)

    count = _with_log(data_dir, work)
    if path:
        click.echo(f"Wrote {count:,} events to {path}", err=True)


async def _select(
    log: LogReader, head: Anchor, run_id: str | None, start: int | datetime | None, end: int | datetime | None
) -> LogSelection:
    if isinstance(start, datetime):
        start = (await log.head(start - timedelta(microseconds=1))).position + 1
    if isinstance(end, datetime):
        end = (await log.head(end)).position
    first, last = max(start or 1, 1), head.position if end is None else min(end, head.position)
    if first > last and (start, end) != (None, None):
        raise click.ClickException(f"no event is in that range; the log ends at position {head.position}")
    return LogSelection(first - 1 or None, None if end is None else last, run_id)


@audit.command()
@click.argument("file", type=click.File("rb"), required=False)
@click.option(
    "--anchor",
    "anchors",
    type=arguments.anchor,
    metavar="POSITION:HASH",
    multiple=True,
    help="A head saved earlier, which the log must still contain.",
)
@json_option
@data_dir_option
def verify(
    file: BufferedReader | None, anchors: tuple[Anchor, ...], as_json: bool, data_dir: Path | None
) -> None:
    """Check the live log, or an export offline. Exits with 1 at the first bad position."""

    async def live(log: LogReader) -> VerificationReport:
        head = await log.head()
        with progress.bar("Verifying", head.position) as bar:
            return await verify_log(log, head, anchors, bar.update)

    try:
        if file:
            with progress.reading(file, "Verifying") as tracked:
                intact = verify_export(tracked, anchors)
        else:
            intact = _with_log(data_dir, live)
    except IntegrityError as broken:
        if as_json:
            output.json(
                {"intact": False, "position": broken.position, "line": broken.line, "cause": broken.cause}
            )
        raise click.ClickException(output.printable(str(broken))) from None
    if as_json:
        return output.json({"intact": True, **to_builtins(intact)})
    extent = "" if intact.complete else " (a partial export)"
    click.echo(
        f"Intact: {intact.events:,} events{extent}" + (f", ending at {intact.last}" if intact.last else "")
    )
    for heading, claims in (("This proves that", intact.proves), ("It cannot prove", intact.cannot_prove)):
        if claims:
            click.echo("\n  - ".join([heading, *claims]))
    return None


@audit.command()
@click.argument("run_id", type=arguments.run_id)
@click.option(
    "--at",
    type=arguments.position_or_time,
    metavar="POSITION|TIME",
    help="Stop at this point.  [default: now]",
)
@click.option("--file", type=click.File("rb"), help="Replay from this export, once it is verified.")
@json_option
@data_dir_option
def replay(
    run_id: str, at: int | datetime | None, file: BufferedReader | None, as_json: bool, data_dir: Path | None
) -> None:
    """Show a run's timeline, and its state at any point. Nothing is executed again."""
    position, time = (None, at) if isinstance(at, datetime) else (at, None)
    show = output.json if as_json else timeline.show
    if file:
        show(_replay_export(file, run_id, position, time))
    else:
        show(_with_log(data_dir, lambda log: log.replay(run_id, position, time)))


def _replay_export(file: BufferedReader, run_id: str, at: int | None, time: datetime | None) -> Replay:
    if not file.seekable():
        raise click.UsageError("--file is read more than once, so it cannot be a pipe")

    def read() -> Iterator[RawRow]:
        file.seek(0)
        with progress.reading(file, "Searching") as tracked, closing(ExportReader(tracked)) as reader:
            yield from reader

    try:
        with progress.reading(file, "Verifying") as tracked:
            verify_export(tracked, ())
        return run_history.replay_run(run_id, asyncio.run(run_history.from_export(read, run_id)), at, time)
    except IntegrityError as broken:
        raise click.ClickException(output.printable(str(broken))) from None
