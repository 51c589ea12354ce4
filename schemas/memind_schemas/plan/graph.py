"""A plan's graph. Node definitions are untyped JSON here, because an editable plan may be incomplete."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType, field

from memind_schemas.base import Record, Request
from memind_schemas.fields import Id, Label
from memind_schemas.plan.values import JsonObject

Kind = Literal[
    "entry", "call", "agent", "reason", "transform", "validate", "branch", "select", "join", "wait"
]


class Node(Request):
    id: Id
    kind: Kind
    definition: JsonObject = field(default_factory=dict)
    phase: Id | None = None
    """A heading for readers. It has no effect on a run."""


class Edge(Request):
    id: Id
    source: Id = field(name="from")
    to: Id
    handle: Id = "always"


class Bounds(Request):
    max_nodes: Annotated[int, Meta(ge=1, le=1024)] = 256
    max_edges: Annotated[int, Meta(ge=0, le=2048)] = 512
    max_steps: Annotated[int, Meta(ge=1, le=16384)] = 4096
    max_concurrent_frames: Annotated[int, Meta(ge=1, le=256)] = 32
    max_encoded_bytes: Annotated[int, Meta(ge=1, le=4 * 1024 * 1024)] = 1024 * 1024
    max_halt_ms: Annotated[int, Meta(ge=1, le=7 * 86_400_000)] | UnsetType = UNSET
    """How long a halted run keeps its workspace. By default, an hour."""


class Target(Request):
    """Where a plan acts, and which model its reason nodes ask."""

    tenant_id: Id
    workspace: Label
    model: Id | None = None


class Graph(Record):
    target: Target
    nodes: tuple[Node, ...] = ()
    edges: tuple[Edge, ...] = ()
    bounds: Bounds = Bounds()

    @property
    def entry(self) -> Node:
        """Only a frozen plan is sure to have one."""
        return next(node for node in self.nodes if node.kind == "entry")
