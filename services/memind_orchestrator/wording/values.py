"""Puts values and JSON data as short text for people. Whoever shows the text escapes it."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any


def as_text(value: object) -> str:
    match value:
        case None | [] | "":
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}Z"
        case list() | tuple():
            return ", ".join(map(as_text, value))
    return str(value)


def as_pairs(data: Mapping[str, Any]) -> str:
    """`name=value` for each field that has a value."""
    return " ".join(f"{name}={text}" for name, value in flattened(data) if (text := as_text(value)) != "-")


def flattened(value: Any, path: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from flattened(inner, f"{path}.{name}" if path else name)
    elif isinstance(value, list | tuple) and any(isinstance(inner, Mapping) for inner in value):
        for index, inner in enumerate(value):
            yield from flattened(inner, f"{path}[{index}]")
    else:
        yield path, value
