"""What the engine needs to know about a command."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from memind_domain.world import Turn
from memind_schemas.base import Record

T = TypeVar("T")


@dataclass(frozen=True)
class Decider(Generic[T]):
    decide: Callable[[T, Turn], Record]
    """Records events and returns the reply. A raised `Refusal` drops them; a returned `Failure` keeps them."""
    names: Callable[[T], Iterable[str]] = lambda request: ()
    """The streams to load first. The open ones are always in memory."""


Deciders = dict[type, Decider[Any]]
