"""A plan's content: everything that its digest covers, and so everything that a reviewer approves."""

from msgspec import UNSET, UnsetType

from memind_schemas.base import Record
from memind_schemas.plan.catalogue import Tool
from memind_schemas.plan.graph import Graph
from memind_schemas.plan.values import JsonObject

FORMAT = 2
"""The version of the plan format under which plans are frozen now."""
DEFAULT_MAX_HALT_MS = 3_600_000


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
    format: int | UnsetType = UNSET
    """Absent from a plan that release 0.1.0 froze."""

    @property
    def is_legacy(self) -> bool:
        """Whether release 0.1.0 froze it. It then keeps the meaning that it had in that release."""
        return self.format is UNSET

    @property
    def max_halt_ms(self) -> int | None:
        """How long a halted run keeps its workspace. None if it keeps it until the run ends."""
        return None if self.is_legacy else self.graph.bounds.max_halt_ms or DEFAULT_MAX_HALT_MS
