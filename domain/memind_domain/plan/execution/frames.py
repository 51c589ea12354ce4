"""A frame, which is one execution of one node, and the loop that a frame with `forEach` goes through."""

from __future__ import annotations  # rpds is generic only to a type checker.

from collections.abc import Sequence

from rpds import HashTrieMap

from memind_domain.plan.routes import RouteChunks
from memind_schemas.base import Record
from memind_schemas.plan.execution import EdgeTaken, FrameStatus
from memind_schemas.plan.outputs import Output
from memind_schemas.plan.steps import FailureCode


class Loop(Record):
    """The progress of a `forEach`. Its items get their frames one at a time, as earlier ones end."""

    count: int
    elements: Output | None
    frames: HashTrieMap[int, int]
    """The number of each item's frame, by index."""
    ended: int = 0
    failed: int | None = None
    """The lowest index of an item whose failure ends the loop."""


class Frame(Record):
    """One execution of one node. A node has a frame for each route that reaches it, and for each item of a loop."""

    number: int
    node: str
    route_chunks: RouteChunks
    visible: HashTrieMap[str, int]
    """The numbers of the earlier frames on its route, by node. It can read only their outputs."""
    arrivals: tuple[tuple[str, int], ...] = ()
    """The id of each edge that led here, with the number of the frame it came from."""
    status: FrameStatus = "pending"
    attempt: int = 0
    edges: tuple[EdgeTaken, ...] = ()
    failure: FailureCode | None = None
    resolved: tuple[int, str] | None = None
    """The attempt that an operator last resolved, and the resolution."""
    output: Output | None = None
    error: str | None = None
    delays: int = 0
    """How often it has waited, since it was opened or an operator retried it."""
    loop: Loop | None = None
    parent: int | None = None
    item: int | None = None
    """For an item of a loop, its index. `parent` is then the loop's frame."""

    @property
    def name(self) -> str:
        """For people: its node, with its item if it has one."""
        return self.node if self.item is None else f"{self.node}, item {self.item}"

    @property
    def route(self) -> str:
        return "".join(self.route_chunks)

    @property
    def key(self) -> str:
        return f"{self.node}:{self.route}" + ("" if self.item is None else f"[{self.item}]")


def concatenate(outputs: Sequence[Output]) -> Output:
    """One output with the items of all of them. If one is stored, it is returned, so that readers need a worker."""
    if len(outputs) == 1:
        return outputs[0]
    stored = next((output for output in outputs if output.stored), None)
    return stored or Output(tuple(item for output in outputs for item in output.items))
