"""The freeze checks that need a library. They use the same libraries that later run the plan's steps."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial

from memind_domain.plan.freeze.draft import LibraryChecks
from memind_domain.plan.references import Location, computed_locations
from memind_orchestrator.evaluators.child_process import Compiler
from memind_orchestrator.evaluators.json_schema import schema_problem, validator
from memind_schemas.base import Request
from memind_schemas.codec import encode
from memind_schemas.plan.cells import Cells
from memind_schemas.plan.values import JsonObject
from memind_schemas.plan.verbs import Pattern, Query

# These keywords depend on the values inside a container, so they cannot be checked while one is a reference.
_DEPENDS_ON_MEMBERS = frozenset({"anyOf", "oneOf", "not", "enum", "const", "contains", "uniqueItems"})
# A small schema or pattern that matches these can be slow to compile, so it is compiled in a child process.
_COSTLY_KEYWORD = re.compile(rb'"(\$(r|dynamicR|recursiveR)ef|pattern(Properties)?|unevaluated\w+)":')
_COSTLY_PATTERN = re.compile(r"\\[pP]|\{|[^ -~]|^.{256}")


def freeze_checks(
    cells: Cells, compiling_seconds: float = math.inf, models: tuple[str, ...] = ()
) -> LibraryChecks:
    compiler = Compiler(compiling_seconds)
    scripts: dict[str, Callable[[str], str | None]] = {"jexl": partial(_jexl, cells), "lua": _lua}
    return LibraryChecks(
        tool_schema=schema_problem,
        answer_schema=partial(_answer_schema, compiler),
        arguments=_call_arguments,
        verb_arguments=partial(_verb_arguments, compiler),
        scripts={cell: check for cell, check in scripts.items() if cell in cells.enabled},
        script_fields=_script_fields,
        structured="structured" in cells.enabled,
        models=models,
    )


def _answer_schema(compiler: Compiler, schema: JsonObject) -> str | None:
    if _COSTLY_KEYWORD.search(encode(schema)):
        return compiler.problem(schema=schema)
    return schema_problem(schema)


def _call_arguments(schema: JsonObject, args: JsonObject) -> Iterator[tuple[Location, str]]:
    """Yield the schema violations that do not involve a reference. The worker checks again with real values."""
    references = computed_locations(args)
    containers = {at[:length] for at in references for length in range(len(at))}
    for error in validator(schema).iter_errors(args):
        location = tuple(error.instance_path)
        undecided = bool(error.schema_path) and error.schema_path[-1] in _DEPENDS_ON_MEMBERS
        in_reference = any(location[:length] in references for length in range(len(location) + 1))
        if not (in_reference or (undecided and location in containers)):
            yield location, error.message


def _verb_arguments(compiler: Compiler, arguments: Request) -> str | None:
    if not isinstance(arguments, Pattern | Query):
        return None
    if isinstance(arguments, Pattern) and _COSTLY_PATTERN.search(arguments.pattern):
        return compiler.problem(pattern=arguments)
    from memind_orchestrator.evaluators import patterns

    return patterns.syntax_problem(arguments)


def _script_fields(cell: str, source: str) -> set[tuple[str, str]]:
    if cell == "lua":
        from memind_orchestrator.evaluators import lua

        return lua.fields_read(source)
    from memind_orchestrator.evaluators import jexl_syntax

    return jexl_syntax.fields_read(source)


def _jexl(cells: Cells, source: str) -> str | None:
    from memind_orchestrator.evaluators import jexl_syntax

    return jexl_syntax.syntax_problem(source, cells.jexl_transforms)


def _lua(source: str) -> str | None:
    from memind_orchestrator.evaluators import lua

    return lua.syntax_problem(source)
