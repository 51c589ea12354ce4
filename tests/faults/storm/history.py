"""All that the checker judges: what callers were told, what really happened, and what is left."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

PRIVATE = "hush-hush"
"""Every private value of the traffic has this in it."""


class Ack(NamedTuple):
    """A caller was told that this event is in the log. JetStream's acknowledgement names no position."""

    stream: str
    type: str
    position: int | None = None
    """Of the stream's last event when the reply was made."""
    nth: int = 1
    """How many of this type the stream had by then."""


class Row(NamedTuple):
    """What erasure leaves of an event, so that deleted runs are judged too."""

    position: int
    stream: str
    type: str
    time: datetime


class Write(NamedTuple):
    """A line that an agent or a tool appended to a workspace's file."""

    task: str
    launch: str
    """Made up by the writer itself, each time that it starts."""


@dataclass
class History:
    acks: list[Ack] = field(default_factory=list)
    users: dict[str, str] = field(default_factory=dict)
    """By run id, whom it was for."""
    launches_allowed: dict[str, int] = field(default_factory=dict)
    """By task, for all but those that are safe to repeat without limit."""
    succeeded: set[str] = field(default_factory=set)
    """The tasks that their callers were told had been done by the orchestrator."""
    declined_by_admission: int = 0
    """How many tasks the admission gate declined."""

    native: list[str] = field(default_factory=list)
    """The lines that Native wrote: a task each."""
    writes: dict[str, list[Write]] = field(default_factory=dict)
    """By workspace."""

    log: list[Row] = field(default_factory=list)
    limits: dict[str, int] = field(default_factory=dict)
    crashes: Counter[str] = field(default_factory=Counter)
    verdict: dict = field(default_factory=dict)
    """Of `audit verify`."""
    projection_checks: list[dict] = field(default_factory=list)
    """Of `projections check`."""
    subscribed: dict[str, dict] = field(default_factory=dict)
    """By feed and key, the state that a subscriber ended on."""
    listed: dict[str, dict] = field(default_factory=dict)
    """The same, as the api lists it."""
    secrets: set[str] = field(default_factory=set)
    public: dict[str, str] = field(default_factory=dict)
    """By name, the text of every table, stream, log, page of metrics and trace."""
