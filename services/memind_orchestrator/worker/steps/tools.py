"""The `@tool` decorator, and the types through which a worker calls any tool."""

import asyncio
import base64
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from memind_orchestrator.evaluators.json_schema import schema_of
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.catalogue import DEFAULT_TOOL_TIMEOUT_MS, Returns, Tool
from memind_schemas.plan.definitions import Field, FieldType
from memind_schemas.plan.steps import CallTool, NodeFailure
from memind_schemas.plan.values import Json, JsonObject
from memind_schemas.plan.verbs import ArtifactFormat

_INJECTED = ("idempotency_key", "workspace")
"""The parameters that are filled from the `ToolCallContext`, and never from a plan."""
_RETURNS: dict[Any, Returns] = {str: "text", bytes: "bytes"}
_FIELD_TYPES: dict[str, FieldType] = {
    "string": "string",
    "number": "number",
    "integer": "number",
    "boolean": "boolean",
}


@dataclass(slots=True)
class ToolCallContext:
    """What a tool is told about one call, and the work of that call that may still be running."""

    idempotency_key: str
    workspace: Path
    activities: list[asyncio.Future[Any]] = field(default_factory=list)
    """A future for each task, thread or server call, done once that has stopped. Some cannot be killed."""

    @property
    def has_stopped(self) -> bool:
        return all(activity.done() for activity in self.activities)

    async def stopped(self, seconds: float | None = None) -> None:
        if not self.has_stopped:
            await asyncio.wait(self.activities, timeout=seconds)


@dataclass(frozen=True, eq=False)
class ServedTool:
    """A tool that this worker can call, whether it is a Python function or belongs to an MCP server."""

    definition: Tool
    """What to put in the catalogue."""
    invoke: Callable[[CallTool, ToolCallContext], Awaitable[Json]]


def tool(
    *,
    name: str | None = None,
    authority: Iterable[Claim] = (),
    replay_safe: bool = False,
    declassifies: Iterable[str] = (),
    untrusted: bool = False,
    artifact: ArtifactFormat | None = None,
    timeout_ms: int = DEFAULT_TOOL_TIMEOUT_MS,
) -> Callable[[Callable[..., Any]], ServedTool]:
    """Make a function a tool. Its annotations become the tool's schemas, and its docstring the description.

    A parameter named `idempotency_key` is given the step's key, and one named `workspace` the directory
    of the plan's workspace. With `artifact`, the text that the function returns is kept for transforms.
    """

    def serve(function: Callable[..., Any]) -> ServedTool:
        typed = _TypedFunction(function)
        if artifact and typed.result is not str:
            raise TypeError(f"{function.__name__} returns an artifact, so annotate it as returning str")
        definition = Tool(
            name=name or function.__name__,
            description=inspect.getdoc(function) or "",
            arguments=schema_of(typed.arguments),
            returns="artifact" if artifact else _RETURNS.get(typed.result, "json"),
            artifact_format=artifact or "text",
            outputs=output_fields(schema_of(typed.result)),
            authority=tuple(authority),
            replay_safe=replay_safe,
            declassifies=tuple(declassifies),
            untrusted=untrusted,
            timeout_ms=timeout_ms,
        )
        return ServedTool(definition, typed.invoke)

    return serve


class _TypedFunction:
    """Calls a function with JSON arguments, checking them and its result against its annotations."""

    def __init__(self, function: Callable[..., Any]) -> None:
        hints = get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters
        if untyped := [name for name in (*parameters, "return") if name not in hints]:
            raise TypeError(f"{function.__name__} cannot be described; annotate {', '.join(untyped)}")
        fields: list[Any] = [
            (name, hints[name], msgspec.NODEFAULT if each.default is each.empty else each.default)
            for name, each in parameters.items()
            if name not in _INJECTED
        ]
        self.function = function
        self.injected = [name for name in _INJECTED if name in parameters]
        self.arguments = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        self.result = hints["return"]

    async def invoke(self, call: CallTool, context: ToolCallContext) -> Json:
        try:
            arguments = msgspec.structs.asdict(msgspec.convert(call.args, self.arguments))
        except msgspec.ValidationError as error:
            raise NodeFailure("invalid_arguments", str(error)) from None
        arguments |= {name: getattr(context, name) for name in self.injected}
        if inspect.iscoroutinefunction(self.function):
            return self._as_json(await self.function(**arguments))
        context.activities.append(thread := _in_thread(lambda: self.function(**arguments)))
        await asyncio.wait([thread])  # Unlike `await thread`, this does not cancel the future when cancelled.
        result, failure = thread.result()
        if failure:
            raise failure
        return self._as_json(result)

    def _as_json(self, result: object) -> Json:
        if self.result is bytes and isinstance(result, bytes):
            return {"mediaType": "application/octet-stream", "base64": base64.b64encode(result).decode()}
        try:
            value = msgspec.to_builtins(result, str_keys=True)
            msgspec.convert(value, self.result)
        except (TypeError, ValueError, RecursionError) as error:
            raise NodeFailure("output_schema_violation", f"the result is not as annotated: {error}") from None
        return value


def _in_thread(work: Callable[[], Any]) -> asyncio.Future[tuple[Any, NodeFailure | None]]:
    """Run `work` in a new daemon thread, so that a tool that never returns cannot fill a pool or block exit."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result((work(), None))
        except BaseException as error:
            outcome.set_result((None, NodeFailure.of("tool_error", error)))

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)


def output_fields(schema: JsonObject) -> tuple[Field, ...]:
    """The fields that a schema requires of every item of a result."""
    item = schema.get("items") if schema.get("type") == "array" else schema
    if not isinstance(item, dict):
        return ()
    item = schema.get("$defs", {}).get(item.get("$ref", "").removeprefix("#/$defs/"), item)
    return tuple(_field(name, item.get("properties", {}).get(name)) for name in item.get("required", ()))


def _field(name: str, schema: Json) -> Field:
    match schema:
        case {"enum": [*values]} if values and all(isinstance(value, str) for value in values):
            return Field(name, "enum", values=tuple(values))
        case {"type": str(kind)} if kind in _FIELD_TYPES:
            return Field(name, _FIELD_TYPES[kind])
    return Field(name, "json")
