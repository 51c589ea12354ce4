"""Prints a plan's prose, and marks the continuation of each wrapped line."""

import shutil
from collections.abc import Iterator

import click

CONTINUED = "  ↪ "


def show(prose: str) -> None:
    """Wrap and print `prose`. If the terminal wrapped it, a padded argument could pose as a line of the plan."""
    width = shutil.get_terminal_size().columns  # 80 through a pipe, since a pager wraps as a terminal does
    for line in prose.splitlines():
        click.echo(f"\n{CONTINUED}".join(_pieces(line, max(width - 1, 20))))


def _pieces(line: str, width: int) -> Iterator[str]:
    """Split a line after a space where it can. No character is dropped, so a reviewer sees every one."""
    start, cells = 0, width
    while (end := _end_of_fit(line, start, cells)) < len(line):
        words = line[start:end].lstrip(" ")
        if " " in words:
            end -= len(words.rpartition(" ")[2])
        yield line[start:end]
        start, cells = end, width - _cells(CONTINUED)
    yield line[start:]


def _end_of_fit(line: str, start: int, cells: int) -> int:
    """The index of the first character from `start` on that does not fit in `cells`."""
    for index in range(start, len(line)):
        if (cells := cells - _cells(line[index])) < 0:
            return index
    return len(line)


def _cells(text: str) -> int:
    """A character that any terminal may draw wide counts as wide."""
    return len(text) if text.isascii() else sum(1 if character.isascii() else 2 for character in text)
