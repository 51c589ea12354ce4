"""The base classes of read models: what a projector needs to create, update and publish one."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from asyncpg.pool import PoolConnectionProxy
from msgspec import Raw

from memind_schemas.feeds import Update
from memind_schemas.stored import RecordedEvent

if TYPE_CHECKING:
    Connection: TypeAlias = PoolConnectionProxy[Any]
else:
    Connection = PoolConnectionProxy

LoadHistories = Callable[[Collection[str]], Awaitable[list[RecordedEvent]]]
"""Loads the events that the given streams had before the current batch."""


class Projection(ABC):
    """A read model: tables that a projector keeps up to date by folding the log into them.

    It is given public event bodies only, so nothing private can reach its tables. It has no projection
    stream unless it is a `PublishedProjection`, or has a reporter in the projector.
    """

    name: ClassVar[str]
    version: ClassVar[int]
    """Raise it when the tables or their content change: the projector then folds the log again."""
    kinds: ClassVar[tuple[str, ...]]
    """The kinds of stream that it folds."""
    tables: ClassVar[tuple[str, ...]]
    """The tables that `create` makes in `self.schema`. A rebuild fills them in another schema first."""
    sees_private: ClassVar[bool] = False
    """Also give it private bodies. Only `routing` sets this, because Portal needs the user allowlist."""
    prefers_large_batches: ClassVar[bool] = False
    """A batch costs about the same whatever its size, so under load the projector pauses between batches."""

    def __init__(self, schema: str = "memind_orchestrator") -> None:
        self.schema = schema

    @abstractmethod
    async def create(self, db: Connection) -> None:
        """Make the empty tables."""

    @abstractmethod
    async def apply(
        self, db: Connection, events: Sequence[RecordedEvent], load_histories: LoadHistories
    ) -> None:
        """Fold a batch, in the transaction that also moves the checkpoint."""

    async def copy_equivalent_values(self, db: Connection, live: Self) -> None:  # noqa: B027 - optional
        """Before a comparison with `live`, take its bytes for each value that differs only in its encoding."""


class PublishedProjection(Projection):
    """A read model whose changed rows are published on its projection stream."""

    @abstractmethod
    async def updates(self, db: Connection, after: int, limit: int) -> list[Update[Raw]]:
        """The keys that changed after a position, in the order of their last change."""
