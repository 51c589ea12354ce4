"""The edits that a plan is made of."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta

from memind_schemas.base import Record, Request
from memind_schemas.fields import Id
from memind_schemas.plan.graph import Bounds, Edge, Node, Target
from memind_schemas.plan.values import Json, JsonObject


class _Change(Request, tag_field="op"):
    pass


class AddNode(_Change, tag="add_node"):
    node: Node


class RemoveNode(_Change, tag="remove_node"):
    """Remove a node and its edges."""

    node_id: Id


class SetNodeField(_Change, tag="set_node_field"):
    """Set one dotted path in a node's definition, creating its parents."""

    node_id: Id
    path: Id
    value: Json


class SetNodeDefinition(_Change, tag="set_node_definition"):
    node_id: Id
    definition: JsonObject


class SetNodePhase(_Change, tag="set_node_phase"):
    node_id: Id
    phase: Id | None


class AddEdge(_Change, tag="add_edge"):
    edge: Edge


class RemoveEdge(_Change, tag="remove_edge"):
    edge_id: Id


class SetBounds(_Change, tag="set_bounds"):
    bounds: Bounds


class SetTarget(_Change, tag="set_target"):
    target: Target


NodeChange = SetNodeField | SetNodeDefinition | SetNodePhase
Change = AddNode | RemoveNode | NodeChange | AddEdge | RemoveEdge | SetBounds | SetTarget


class Edit(Request):
    """A change as its author sends it. `opId` is the idempotency key."""

    op_id: Id
    change: Change
    lamport: Annotated[int, Meta(ge=0, le=2**32)] | None = None
    """A Lamport timestamp, which orders concurrent edits. By default the edit follows every recorded op."""


class Op(Record):
    """A change as it is recorded in the plan's stream."""

    op_id: str
    actor_id: str
    lamport: int
    at: datetime
    change: Change
