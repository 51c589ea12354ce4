"""What an answer is drawn from."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from memind_orchestrator.broker.link import Link
from memind_orchestrator.settings import ApiSettings
from memind_orchestrator.store.database import Database


@dataclass(frozen=True)
class Source:
    settings: ApiSettings
    database: Database
    link: Link
    position: int
    """A position that the query's read model has reached."""


Answers = dict[type, Callable[[Any, Source], Awaitable[object]]]
"""From a query's type to its answer: anything that msgspec encodes, stored JSON as `Raw`."""
