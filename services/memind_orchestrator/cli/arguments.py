"""Parsers for arguments: times, positions, anchors and run ids."""

import re
from datetime import UTC, datetime

import click

from memind_schemas.audit import Anchor, ReplayRun
from memind_schemas.codec import decode_parameters
from memind_schemas.fields import MAX_SAFE_INTEGER

_POSITION = click.IntRange(0, MAX_SAFE_INTEGER)


def time(text: str) -> datetime:
    try:
        parsed = datetime.fromisoformat(text.strip().upper().removesuffix(" UTC"))
        return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(
            "write a time as 2027-01-31, or 2027-01-31T09:30:00+08:00; UTC is the default"
        ) from None


def position_or_time(text: str) -> int | datetime:
    return _POSITION(text) if text.strip().isdecimal() else time(text)


def anchor(text: str) -> Anchor:
    if found := re.fullmatch(r"(\d{1,16})\s*:\s*([0-9a-f]{64})", text.strip().lower()):
        return Anchor(int(found[1]), found[2])
    raise ValueError("write it as POSITION:HASH, the way that `audit head` prints it")


def run_id(text: str) -> str:
    return decode_parameters({"runId": text.encode(errors="replace").decode()}, ReplayRun).run_id
