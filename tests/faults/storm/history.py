"""The checker's input: what callers were told, what agents and tools did, and the final state."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

PRIVATE = "hush-hush"
"""Every private value in the traffic contains this text, so that a search finds any leak."""
PERSON = "person-"
"""Every line that a person writes begins with this."""
NATIVE_LEDGER = "native"
JOURNAL, UNAPPLIED = ".memind-journal-", ".memind-unapplied-"


class Ack(NamedTuple):
    """A caller was told that this event is in the log. JetStream's acknowledgement names no position."""

    stream: str
    type: str
    position: int | None = None
    """The position of the stream's last event when the reply was made."""
    nth: int = 1
    """How many of this type the stream had by then."""


class Row(NamedTuple):
    """The columns of an event that survive erasure, so that deleted runs are checked too."""

    position: int
    stream: str
    type: str
    time: datetime


class Write(NamedTuple):
    """A line that an agent or a tool appended to a workspace's file."""

    task: str
    launch: str
    """An id that the agent or tool generates each time it starts."""


@dataclass
class SiteTask:
    """A task whose agent works on a copy. A tree maps each path to a file's text or a folder's mode."""

    run_id: str
    before: dict[str, str]
    after: dict[str, str]
    """The tree that the agent makes of `before`. Both are `without_others`."""
    answer: str | None = None
    """What Portal was told: `native`, `apply_incomplete`, or the run's status."""
    reason: str | None = None
    conflicts: set[str] = field(default_factory=set)
    """The paths that the run's result names as not applied."""
    edits: list[tuple[str, str]] = field(default_factory=list)
    """Each path that a person edited meanwhile, with the line that they added."""
    seen: list[dict[str, str]] = field(default_factory=list)
    """The trees that were read from the task's answer until the site's next task."""


def without_others(tree):
    """The tree without a person's lines, Native's ledger and the worker's own folders."""
    kept = {}
    for path, text in tree.items():
        lines = [line for line in text.splitlines(keepends=True) if not line.startswith(PERSON)]
        if (lines or not text) and not path.startswith((NATIVE_LEDGER, JOURNAL, UNAPPLIED)):
            kept[path] = "".join(lines)
    return kept


@dataclass
class History:
    """The record of one storm. The traffic fills in the first fields, and `final_state` the rest."""

    acks: list[Ack] = field(default_factory=list)
    users: dict[str, str] = field(default_factory=dict)
    """The user of each run, by run id."""
    launches_allowed: dict[str, int] = field(default_factory=dict)
    """How often each task may be launched. A task that is not listed is safe to repeat without limit."""
    succeeded: set[str] = field(default_factory=set)
    """The tasks that the orchestrator reported as succeeded."""
    declined_by_admission: int = 0
    """How many tasks the admission gate declined."""
    site_tasks: dict[str, list[SiteTask]] = field(default_factory=dict)
    """Each site's tasks, in order."""
    interrupted: dict[tuple, SiteTask] = field(default_factory=dict)
    """The task of each interruption that really happened, by what was done to its worker and its `Case`."""

    native: list[str] = field(default_factory=list)
    """The tasks that Native ran."""
    writes: dict[str, list[Write]] = field(default_factory=dict)
    """The lines written in each workspace in which agents work in place."""
    sites: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each site's final tree."""

    omitted_serials: set[int] = field(default_factory=set)
    """The kit's unchanged wiring reports, which the log names but does not hold."""
    log: list[Row] = field(default_factory=list)
    limits: dict[str, int] = field(default_factory=dict)
    crashes: Counter[str] = field(default_factory=Counter)
    verdict: dict = field(default_factory=dict)
    """The output of `audit verify`."""
    projection_checks: list[dict] = field(default_factory=list)
    """The output of `projections check`."""
    subscribed: dict[str, dict] = field(default_factory=dict)
    """The last state that a subscriber received, by feed and key."""
    listed: dict[str, dict] = field(default_factory=dict)
    """The state that the api lists, by feed and key."""
    secrets: set[str] = field(default_factory=set)
    public: dict[str, str] = field(default_factory=dict)
    """The text of every table, stream, log, metrics page and trace, by name. None may contain a secret."""
