"""The types that query handlers share."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.settings import ApiSettings
from memind_orchestrator.store.database import Database


@dataclass(frozen=True)
class QueryContext:
    """What a query handler may use: the settings, the database and the NATS connection."""

    settings: ApiSettings
    database: Database
    broker: ReconnectingConnection
    position: int
    """A position that the query's read model has reached."""


QueryHandlers = dict[type, Callable[[Any, QueryContext], Awaitable[object]]]
"""Maps a query's type to its handler, which returns anything that msgspec encodes (stored JSON as `Raw`)."""
