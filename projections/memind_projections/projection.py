"""What a projector needs to know about a read model."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from asyncpg.pool import PoolConnectionProxy
from msgspec import Raw

from memind_schemas.feeds import Update
from memind_schemas.stored import RecordedEvent

if TYPE_CHECKING:
    Connection: TypeAlias = PoolConnectionProxy[Any]
else:
    Connection = PoolConnectionProxy

LoadHistories = Callable[[Collection[str]], Awaitable[list[RecordedEvent]]]
"""Fetches the events that some streams had before the batch at hand."""


class Projection(ABC):
    """A read model. It sees public bodies only, so nothing private can reach its tables or stream."""

    name: ClassVar[str]
    version: ClassVar[int]
    """Raise it when the tables or their content change: the projector then folds the log again."""
    kinds: ClassVar[tuple[str, ...]]
    """The kinds of stream that it folds."""
    tables: ClassVar[tuple[str, ...]]
    sees_private: ClassVar[bool] = False
    """The one exception is routing, whose user allowlist Portal needs."""
    prefers_large_batches: ClassVar[bool] = False
    """A batch costs much the same whatever its size, so under load it pays to let events gather."""

    def __init__(self, schema: str = "memind_orchestrator") -> None:
        self.schema = schema

    @abstractmethod
    async def create(self, db: Connection) -> None:
        """Make the empty tables."""

    @abstractmethod
    async def apply(self, db: Connection, events: Sequence[RecordedEvent], histories: LoadHistories) -> None:
        """Fold a batch, in the transaction that also moves the checkpoint."""


class PublishedProjection(Projection):
    """One whose stream carries its rows. Any other has a reporter, which works out what to publish."""

    @abstractmethod
    async def updates(self, db: Connection, after: int, limit: int) -> list[Update[Raw]]:
        """The keys that changed after a position, in the order of their last change."""
