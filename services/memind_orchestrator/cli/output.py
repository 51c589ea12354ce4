"""Prints tables and JSON. Text from users is escaped, so that a terminal cannot interpret it."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import click
import msgspec
from tabulate import tabulate

from memind_orchestrator.runtime.terminal import printable_json
from memind_orchestrator.wording.values import as_pairs, as_text, flattened


def printable(text: str) -> str:
    """Escape what a terminal would act on or hide: control codes, bidirectional marks and unusual spaces."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def cell(value: object) -> str:
    return printable(as_text(value))


def json(value: object) -> None:
    click.echo(printable_json(msgspec.json.encode(value)))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[cell(value) for value in row] for row in rows]
    click.echo(tabulate(cells, headers, tablefmt="plain", disable_numparse=True, preserve_whitespace=True))


def section(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print an empty line and a table, or nothing if there are no rows."""
    if rows:
        click.echo()
        table(headers, rows)


def record(value: object, as_json: bool) -> None:
    if as_json:
        json(value)
    else:
        table((), flattened(msgspec.to_builtins(value, builtin_types=[datetime])))


def page(
    reply: Any, items: Sequence[Any], columns: Mapping[str, str], as_json: bool, *, nothing: str
) -> None:
    """Print a page of items. `columns` maps each heading to the attribute that is shown under it."""
    if as_json:
        json(reply)
    elif items:
        table(list(columns), ([getattr(item, name) for name in columns.values()] for item in items))
        more(reply.next_cursor)
    else:
        click.echo(nothing, err=True)


def events(reply: Any, as_json: bool) -> None:
    if as_json:
        return json(reply)
    rows = (
        (event.sequence, event.timestamp, event.type, event.actor, details(event.data))
        for event in reply.events
    )
    table(("SEQ", "TIME", "TYPE", "BY", "DATA"), rows)
    return more(reply.next_cursor)


def more(cursor: int | None) -> None:
    if cursor is not None:
        click.echo(f"There are more: add --after {cursor}", err=True)


def details(data: Mapping[str, Any]) -> str:
    return printable(as_pairs(data))
