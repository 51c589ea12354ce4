"""What an answer is drawn from."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.settings import ApiSettings
from memind_orchestrator.store.database import Database


@dataclass(frozen=True)
class QueryContext:
    settings: ApiSettings
    database: Database
    link: ReconnectingConnection
    position: int
    """A position that the query's read model has reached."""


QueryHandlers = dict[type, Callable[[Any, QueryContext], Awaitable[object]]]
"""From a query's type to its answer: anything that msgspec encodes, stored JSON as `Raw`."""
