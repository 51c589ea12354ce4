"""Regular expressions, on RE2 so that matching is linear, and JSONPath queries (RFC 9535)."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jsonpath_rfc9535 as jsonpath
import re2

from memind_schemas.plan.values import Json
from memind_schemas.plan.verbs import Pattern, Query


def compile_pattern(pattern: Pattern) -> Any:
    options = re2.Options()
    options.log_errors = False
    return re2.compile((f"(?{pattern.flags})" if pattern.flags else "") + pattern.pattern, options)


_compile_once = cache(compile_pattern)


def matches_whole(pattern: str, text: str) -> bool:
    return _compile_once(Pattern(pattern)).fullmatch(text) is not None


def finder(query: Query) -> Callable[[Json], list[Json]]:
    compiled = jsonpath.compile(query.path)
    return lambda document: compiled.find(document).values()


def syntax_problem(arguments: Pattern | Query) -> str | None:
    try:
        if isinstance(arguments, Pattern):
            compile_pattern(arguments)
        else:
            finder(arguments)
    except re2.error as error:
        return f"{error.args[0].decode(errors='replace')}; RE2 has no look-around and no back-references"
    except (jsonpath.JSONPathError, RecursionError, ValueError, OverflowError) as error:
        return f"it is not a JSONPath query: {error}"
    return None
