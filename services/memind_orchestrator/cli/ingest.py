"""`ingest`: Portal's events from a JSON Lines file."""

import asyncio
import io
import os
import sys
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import click

from memind_orchestrator.cli import output, progress
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import json_option
from memind_orchestrator.client import Client
from memind_schemas.codec import TOO_LARGE
from memind_schemas.commands import RECORD_PORTAL_EVENT
from memind_schemas.errors import Refusal
from memind_schemas.fields import MAX_MESSAGE_BYTES

_LINES_IN_FLIGHT = 256
_BYTES_IN_FLIGHT = 2 * MAX_MESSAGE_BYTES
_LINE_ERRORS = ("invalid_request", "idempotency_conflict", "too_large")


class _Line(NamedTuple):
    number: int
    body: bytes


@click.command()
@click.argument("file", type=click.File("rb"))
@json_option
@with_client()
async def ingest(client: Client, file: BinaryIO, as_json: bool) -> None:
    """Record the orchestrator-event-v1 events in a JSON Lines FILE; - is standard input.

    Repeats count once, so it is safe to run again. Exits with 1 if any line was refused.
    """
    counts = Counter(recorded=0, repeated=0, refused=0)
    size = os.fstat(file.fileno()).st_size if file.seekable() else None
    with (
        io.TextIOWrapper(file, "utf-8-sig", "surrogateescape") as text,
        progress.bar("Recording", size, "B") as bar,
    ):
        lines = _lines(text)
        while batch := await asyncio.to_thread(_batch, lines):
            outcomes = await asyncio.gather(*(_record(client, line.body) for line in batch))
            for line, outcome in zip(batch, outcomes, strict=True):
                if isinstance(outcome, str):
                    counts[outcome] += 1
                elif outcome.code in _LINE_ERRORS:
                    counts["refused"] += 1
                    bar.write(f"line {line.number}: {output.printable(outcome.message)}", sys.stderr)
                else:
                    advice = f"stopped at line {line.number}; run it again, as repeats count once"
                    raise Refusal(outcome.code, f"{outcome.message} ({advice})")
            bar.update(sum(len(line.body) + 1 for line in batch))
    if as_json:
        output.json(dict(counts))
    else:
        click.echo(", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()))
    if counts["refused"]:
        raise SystemExit(1)


async def _record(client: Client, body: bytes) -> str | Refusal:
    if len(body) > MAX_MESSAGE_BYTES:
        # The line is too large to send. Send invalid JSON instead, so that the log still records a refusal.
        outcome = await _record(client, b"{")
        logged = isinstance(outcome, Refusal) and outcome.code == "invalid_request"
        return Refusal("too_large", TOO_LARGE) if logged else outcome
    try:
        return "recorded" if (await client.send_json(RECORD_PORTAL_EVENT, body)).created else "repeated"
    except Refusal as refusal:
        return refusal


def _lines(text: io.TextIOWrapper) -> Iterator[_Line]:
    """Yield each line unparsed, for the engine to validate. A line that is too long is cut just past the limit."""
    for number, line in enumerate(iter(lambda: text.readline(MAX_MESSAGE_BYTES + 1), ""), 1):
        if number == 1:
            _check_format(line)
        rest = line
        while rest and not rest.endswith("\n"):
            rest = text.readline(MAX_MESSAGE_BYTES)
        if line.strip():
            yield _Line(number, line.rstrip("\n").encode(errors="surrogateescape")[: MAX_MESSAGE_BYTES + 1])


def _check_format(first_line: str) -> None:
    """Stop if the file is not JSON Lines. Otherwise every line would be refused, and each would block readiness."""
    if "\0" in first_line:
        raise click.ClickException("the file is not UTF-8 text; unpack it, or save it as UTF-8")
    if first_line.strip() == "{" or first_line.lstrip().startswith("["):
        raise click.ClickException(
            "the file is not JSON Lines; put one event on each line, as `jq -c '.[]'` does for an array"
        )


def _batch(lines: Iterator[_Line]) -> list[_Line]:
    batch, size = [], 0
    for line in lines:
        batch.append(line)
        size += len(line.body)
        if len(batch) == _LINES_IN_FLIGHT or size >= _BYTES_IN_FLIGHT:
            break
    return batch
