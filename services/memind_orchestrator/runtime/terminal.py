"""Escapes JSON that may reach a terminal."""

import json
import re

_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]+")


def printable_json(encoded: bytes) -> bytes:
    """Escape what a terminal would act on or hide, and JSON allows raw. The value stays the same."""
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded
    return _BEYOND_ASCII.sub(_escape, encoded.decode()).encode()


def _escape(found: re.Match[str]) -> str:
    if (text := found[0]).isprintable():
        return text
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)
