"""A plan's content: everything that its digest covers, and so everything that a reviewer approves."""

from memind_schemas.base import Record
from memind_schemas.plan.catalogue import Tool
from memind_schemas.plan.graph import Graph
from memind_schemas.plan.values import JsonObject


class Lineage(Record):
    parent_id: str
    digest: str
    revision: int
    completed_at_clone: tuple[str, ...] = ()
    """The nodes that had succeeded in the parent's run. The clone's run repeats them."""


class TemplateUse(Record):
    template_id: str
    args: JsonObject


class Provenance(Record):
    request: str | None = None
    """What the plan's author was asked for, word for word."""
    template: TemplateUse | None = None
    lineage: Lineage | None = None


class Content(Record):
    plan_id: str
    revision: int
    graph: Graph
    provenance: Provenance
    tools: tuple[Tool, ...]
    """The catalogue's definitions of the tools that the graph calls, by name."""
