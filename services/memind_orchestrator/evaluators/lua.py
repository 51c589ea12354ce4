"""The Lua cell. Each predicate runs in a new VM that has the plan's data and no standard library."""

import re
from typing import Any

from lupa.lua54 import LuaRuntime

from memind_schemas.plan.steps import Evaluate
from memind_schemas.plan.values import Json

_MAX_SOURCE_LENGTH = 32_768
MAX_INSTRUCTIONS = 10_000_000
MAX_MEMORY_BYTES = 64 * 1024 * 1024

_CHECK = """
local _, problem = load(..., "=predicate", "t", {})
return problem
"""

# The predicate's only global is `ctx`. It has no `pcall`, so it cannot catch the instruction limit's error.
# Strings lose their metatable, through which it could reach the string library.
_RUN = """
local source, ctx, instructions = ...
local predicate = assert(load(source, "=predicate", "t", {ctx = ctx}))
debug.setmetatable("", nil)
debug.sethook(function() error("it ran over " .. instructions .. " instructions", 0) end, "", instructions)
local answer = predicate()
return not not answer, type(answer) == "string" and answer or nil
"""

_STRING_OR_COMMENT = re.compile(
    r""" "(?:[^"\\]|\\.)*"? | '(?:[^'\\]|\\.)*'? | \[(=*)\[.*?(?:\]\1\]|$) | --(?!\[=*\[)[^\n]* """,
    re.DOTALL | re.VERBOSE,
)
_FIELD = re.compile(r"\bctx\.(\w+)\[\w+\]\.json\.(\w+)")
_HINTS = {
    "!=": "write `~=` for `!=`",
    "===": "write `==` for `===`",
    "&&": "write `and` for `&&`",
    "||": "write `or` for `||`",
}


def _runtime() -> Any:
    return LuaRuntime(max_memory=MAX_MEMORY_BYTES, register_eval=False, register_builtins=False)


def syntax_problem(source: str) -> str | None:
    """Compile the source without running it, and return the error, if any."""
    if len(source) > _MAX_SOURCE_LENGTH:  # Compiling can take time quadratic in its length.
        return f"it is over {_MAX_SOURCE_LENGTH} characters"
    try:
        problem: str | None = _runtime().execute(_CHECK, source)
    except UnicodeDecodeError:  # Lua's error message quotes a token that is not valid UTF-8.
        return "a string near the error is not UTF-8"
    code = _STRING_OR_COMMENT.sub(" ", source)
    hints = [hint for mistake, hint in _HINTS.items() if mistake in code]
    if not re.search(r"\breturn\b", code):
        hints.append("put `return` before the answer")
    return problem and "; ".join([problem, *hints])


def fields_read(source: str) -> set[tuple[str, str]]:
    """The node and field of each `ctx.node[i].json.field` in a source."""
    return set(_FIELD.findall(_STRING_OR_COMMENT.sub(" ", source)))


def run_predicate(payload: Evaluate) -> bool | str | None:
    lua = _runtime()
    ctx = lua.table()
    for key, items in payload.outputs.items():
        ctx[key] = ctx[key.partition(":")[0]] = _table(lua, [{"json": item} for item in items])
    truthy, label = lua.execute(_RUN, payload.source, ctx, MAX_INSTRUCTIONS)
    if payload.cases is None:
        return bool(truthy)
    return label if label in payload.cases else None


def _table(lua: Any, value: Json) -> Any:
    """Convert JSON to Lua. lupa's own recursive conversion goes wrong when one object appears twice."""
    if isinstance(value, dict):
        return lua.table_from({key: _table(lua, member) for key, member in value.items()})
    return lua.table(*(_table(lua, member) for member in value)) if isinstance(value, list) else value
