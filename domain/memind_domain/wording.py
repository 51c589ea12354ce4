"""Shortens lists for messages."""

from collections.abc import Callable, Collection
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def first_few(
    items: Collection[T], limit: int, describe: Callable[[T], str] = str, separator: str = ", "
) -> str:
    """Name up to `limit` items and count the rest, as in "a, b and 3 more"."""
    named = separator.join(map(describe, islice(items, limit)))
    return f"{named} and {len(items) - limit} more" if len(items) > limit else named
