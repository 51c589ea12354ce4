"""The operator's catalogue: the tools that plans may call, and the templates they may start from."""

from typing import Annotated, Literal

from msgspec import Meta, field

from memind_schemas.base import Event, Record, Request
from memind_schemas.fields import Label
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.definitions import Field
from memind_schemas.plan.graph import Bounds, Edge, Node
from memind_schemas.plan.values import JsonObject
from memind_schemas.plan.verbs import ArtifactFormat

Returns = Literal["text", "json", "bytes", "media", "artifact"]
DEFAULT_TOOL_TIMEOUT_MS = 60_000


class Tool(Request):
    """A tool's definition in the catalogue. Only the operator sets it; a plan cannot override it."""

    name: Label
    description: str = ""
    arguments: JsonObject = field(default_factory=lambda: {"type": "object"})
    """A JSON Schema."""
    returns: Returns = "text"
    artifact_format: ArtifactFormat = "text"
    outputs: tuple[Field, ...] = ()
    authority: tuple[Claim, ...] = ()
    replay_safe: bool = False
    declassifies: tuple[str, ...] = ()
    untrusted: bool = False
    """Its results may come from an untrusted source, so they are tainted."""
    timeout_ms: Annotated[int, Meta(ge=1, le=86_400_000)] = DEFAULT_TOOL_TIMEOUT_MS


class Template(Request):
    """A graph with parameters, each written `{"$param": "path"}`."""

    id: Label
    summary: str
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...] = ()
    params: tuple[Field, ...] = ()
    safe: tuple[str, ...] = ()
    """The bounded parameters that may reach a call without being declassified."""
    bounds: Bounds | None = None


class UpdateCatalogue(Request):
    """Add, replace and remove entries by name, all at once."""

    tools: tuple[Tool, ...] = ()
    templates: tuple[Template, ...] = ()
    remove_tools: tuple[Label, ...] = ()
    remove_templates: tuple[Label, ...] = ()


class GetCatalogue(Request):
    pass


class CatalogueSnapshot(Record):
    tools: tuple[Tool, ...]
    templates: tuple[Template, ...]
    revision: int
    position: int


class CatalogueUpdated(Event):
    TYPE = "plan_catalogue_updated"

    update: UpdateCatalogue
