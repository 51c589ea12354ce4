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
    start = used = 0
    for index, character in enumerate(line):
        # A character that any terminal may draw wide counts as wide.
        cells = 1 if character.isascii() else 2
        if used + cells > width:
            yield line[start:index]
            start, used = index, len(CONTINUED) + 1
        used += cells
    yield line[start:]
