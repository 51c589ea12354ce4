"""The catalogue of tools and templates that plans may use: its state, and the rules for updating it."""

from collections.abc import Iterator
from datetime import datetime
from typing import ClassVar

from msgspec import field, to_builtins
from msgspec.structs import replace

from memind_domain.log.stream import Stream, StreamKind
from memind_domain.plan.authority import scope_arguments
from memind_domain.plan.digest import canonical
from memind_domain.plan.freeze.draft import LibraryChecks
from memind_domain.plan.quoting import choices, quote
from memind_domain.plan.templates import check_template
from memind_schemas.base import Record
from memind_schemas.plan.catalogue import (
    MAX_TOOL_NAME_LENGTH,
    CatalogueSnapshot,
    CatalogueUpdated,
    Template,
    Tool,
    UpdateCatalogue,
    is_as_confined,
)
from memind_schemas.plan.content import Content
from memind_schemas.plan.issues import PlanRefusal
from memind_schemas.plan.values import Json, check_json

_OTHER_PROPERTIES = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "if", "$ref")
"""The keywords by which a schema can declare a property that is not in its `properties`."""


class Catalogue(Record):
    """The tools that plans may call and the templates they may start from, by name."""

    is_open: ClassVar[bool] = True

    tools: dict[str, Tool] = field(default_factory=dict)
    templates: dict[str, Template] = field(default_factory=dict)


def update(catalogue: Catalogue, request: UpdateCatalogue, checks: LibraryChecks) -> list[CatalogueUpdated]:
    check_json(to_builtins(request), "the catalogue")
    for tool in request.tools:
        if problems := list(_problems(tool, checks)):
            raise PlanRefusal("invalid_tool", f"{tool.name}: {'; '.join(problems)}")
    updated = _updated(catalogue, request)
    for template in updated.templates.values():
        check_template(template, updated.tools)
    return [] if canonical(updated) == canonical(catalogue) else [CatalogueUpdated(request)]


def _problems(tool: Tool, checks: LibraryChecks) -> Iterator[str]:
    if len(tool.name) > MAX_TOOL_NAME_LENGTH:
        yield f"its name is over {MAX_TOOL_NAME_LENGTH} characters"
    if problem := checks.tool_schema(tool.arguments):
        yield f"`arguments` must be a self-contained JSON Schema: {quote(problem)}"
    for need in tool.authority:
        for path in scope_arguments(need):
            if (names := _unknown_argument(tool.arguments, path)) is not None:
                yield f"the scope {quote(need.scope)} names no argument {quote(path)}; use one of {choices(names)}"
    if undeclared := set(tool.declassifies) - {output.path for output in tool.outputs}:
        yield f"it declassifies {choices(undeclared)}, so list that in `outputs`"
    if tool.returns == "text" and len(tool.outputs) > 1:
        yield "text fills one field, so list at most one in `outputs`"
    if tool.returns not in ("text", "json") and tool.outputs:
        yield f"it returns {tool.returns}, which has no fields, so remove `outputs`"


def _unknown_argument(schema: Json, path: str) -> list[str] | None:
    """If the schema rules a dotted path out, the names that it has at that place. Otherwise None."""
    for name in path.split("."):
        if not isinstance(schema, dict) or not isinstance(properties := schema.get("properties"), dict):
            return None
        if name not in properties:
            return None if any(map(schema.get, _OTHER_PROPERTIES)) else list(properties)
        schema = properties[name]
    return None


def _updated(catalogue: Catalogue, request: UpdateCatalogue) -> Catalogue:
    tools = {name: tool for name, tool in catalogue.tools.items() if name not in request.remove_tools}
    kept = {name: each for name, each in catalogue.templates.items() if name not in request.remove_templates}
    return Catalogue(
        tools | {tool.name: tool for tool in request.tools},
        kept | {template.id: template for template in request.templates},
    )


def evolve(catalogue: Catalogue | None, event: CatalogueUpdated, time: datetime) -> Catalogue:
    return _updated(catalogue or Catalogue(), event.update)


KIND = StreamKind[Catalogue, CatalogueUpdated]("catalogue", evolve)
STREAM = KIND.stream_of("current")


def changed_tools(content: Content, catalogue: Catalogue) -> list[str]:
    """The tools of a frozen plan that the operator has redefined or removed since the freeze."""
    return [tool.name for tool in content.tools if not _is_unchanged(tool, catalogue.tools.get(tool.name))]


def _is_unchanged(frozen: Tool, current: Tool | None) -> bool:
    """A tighter sandbox does not count as a change, because it allows nothing that was not approved."""
    if current is None or not is_as_confined(current.sandbox, frozen.sandbox):
        return False
    return current == frozen or replace(current, sandbox=frozen.sandbox) == frozen


def state_of(stream: Stream[Catalogue] | None) -> Catalogue:
    return stream.state if stream else Catalogue()


def snapshot(stream: Stream[Catalogue] | None) -> CatalogueSnapshot:
    if stream is None:
        return CatalogueSnapshot((), (), 0, 0)
    tools, templates = stream.state.tools, stream.state.templates
    return CatalogueSnapshot(
        tuple(tools.values()), tuple(templates.values()), stream.sequence, stream.position
    )
