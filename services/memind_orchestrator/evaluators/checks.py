"""The freeze checks that rest on the libraries that run steps. Each loads when a plan first needs it."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from memind_domain.plan.freeze.draft import LibraryChecks
from memind_domain.plan.references import Location, references_in
from memind_orchestrator.evaluators import child_process
from memind_orchestrator.evaluators.json_schema import schema_problem, validator
from memind_schemas.base import Request
from memind_schemas.codec import encode
from memind_schemas.plan.cells import Cells
from memind_schemas.plan.values import JsonObject
from memind_schemas.plan.verbs import Pattern, Query

# These judge a container by its members' values, so a reference inside leaves them undecided.
_DEPENDS_ON_MEMBERS = frozenset({"anyOf", "oneOf", "not", "enum", "const", "contains", "uniqueItems"})
# With these, a few bytes can take long to compile, so that is not done in the engine's process.
_COSTLY_KEYWORD = re.compile(rb'"(\$(r|dynamicR|recursiveR)ef|pattern(Properties)?|unevaluated\w+)":')
_COSTLY_PATTERN = re.compile(r"\\[pP]|\{|[^ -~]|^.{256}")


def freeze_checks(cells: Cells) -> LibraryChecks:
    scripts: dict[str, Callable[[str], str | None]] = {"jexl": partial(_jexl, cells), "lua": _lua}
    return LibraryChecks(
        tool_schema=schema_problem,
        answer_schema=_answer_schema,
        arguments=_staged_arguments,
        verb_arguments=_verb_arguments,
        scripts={cell: check for cell, check in scripts.items() if cell in cells.enabled},
        structured="structured" in cells.enabled,
    )


def _answer_schema(schema: JsonObject) -> str | None:
    if _COSTLY_KEYWORD.search(encode(schema)):
        return child_process.compilation_problem(schema=schema)
    return schema_problem(schema)


def _staged_arguments(schema: JsonObject, args: JsonObject) -> Iterator[tuple[Location, str]]:
    """What a reference will be is unknown until the run, when the worker checks everything again."""
    references = {at for at, _ in references_in(args)}
    containers = {at[:length] for at in references for length in range(len(at))}
    for error in validator(schema).iter_errors(args):
        place = tuple(error.instance_path)
        undecided = bool(error.schema_path) and error.schema_path[-1] in _DEPENDS_ON_MEMBERS
        in_reference = any(place[:length] in references for length in range(len(place) + 1))
        if not (in_reference or (undecided and place in containers)):
            yield place, error.message


def _verb_arguments(arguments: Request) -> str | None:
    if not isinstance(arguments, Pattern | Query):
        return None
    if isinstance(arguments, Pattern) and _COSTLY_PATTERN.search(arguments.pattern):
        return child_process.compilation_problem(pattern=arguments)
    from memind_orchestrator.evaluators import patterns

    return patterns.syntax_problem(arguments)


def _jexl(cells: Cells, source: str) -> str | None:
    from memind_orchestrator.evaluators import jexl_syntax

    return jexl_syntax.syntax_problem(source, cells.jexl_transforms)


def _lua(source: str) -> str | None:
    from memind_orchestrator.evaluators import lua

    return lua.syntax_problem(source)
