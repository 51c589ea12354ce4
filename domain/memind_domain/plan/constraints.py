"""The constraints of a validate node: whether a value meets one, and how one reads to a reviewer."""

import re
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from memind_domain.plan.paths import MISSING, assign, lookup
from memind_domain.plan.predicates import contains
from memind_domain.plan.quoting import quote, quote_name
from memind_schemas.plan.definitions import Constraint
from memind_schemas.plan.steps import CheckRows, NodeFailure
from memind_schemas.plan.values import Json, JsonObject

MatchesWhole = Callable[[str, str], bool]
"""Whether a pattern matches the whole of a text. The caller supplies it, because RE2 is a library."""

_CONTROL_OR_BACKSLASH = re.compile(r"[\x00-\x1f\x7f-\x9f\\]")
_MAX_QUOTED_LENGTH = 200


def valid_rows(step: CheckRows, matches_whole: MatchesWhole) -> list[JsonObject]:
    """The listed fields of each row that meets their constraints. Any other row is dropped, or fails the node."""
    kept = []
    for index, row in enumerate(step.rows):
        item: JsonObject = {}
        for path, constraint in step.fields.items():
            if not _meets(value := lookup(row, path), constraint, matches_whole):
                if step.on_invalid == "drop":
                    break
                found = "missing" if value is MISSING else quote(value)[:_MAX_QUOTED_LENGTH]
                message = f"item {index}: {quote_name(path)} is {found}; it must be {describe(constraint)}"
                raise NodeFailure("invalid_value", message)
            item = assign(item, path, value)
        else:
            kept.append(item)
    return kept


def _is_on_text(constraint: Constraint) -> bool:
    keys = constraint.pattern, constraint.min_length, constraint.max_length, constraint.under
    return any(key is not None for key in keys)


def _is_on_numbers(constraint: Constraint) -> bool:
    return constraint.minimum is not None or constraint.maximum is not None or constraint.integer


def _meets(value: Json, constraint: Constraint, matches_whole: MatchesWhole) -> bool:
    if constraint.enum is not None and not contains(list(constraint.enum), value):
        return False
    if _is_on_numbers(constraint):
        return (
            type(value) in (int, float)
            and _in_order(constraint.minimum, value, constraint.maximum)
            and not (constraint.integer and value % 1)
        )
    if _is_on_text(constraint):
        return (
            isinstance(value, str)
            and _in_order(constraint.min_length, len(value), constraint.max_length)
            and (constraint.under is None or _is_under(value, constraint.under))
            and (constraint.pattern is None or matches_whole(constraint.pattern, value))
        )
    return True


def _in_order(*numbers: float | None) -> bool:
    given = [number for number in numbers if number is not None]
    return given == sorted(given)


def _is_under(path: str, folder: str) -> bool:
    """Whether a path names something inside a folder, judging by its text alone."""
    prefix = "" if folder == "." else folder.rstrip("/") + "/"
    # Tools commonly decode percent escapes, and strip spaces and quotes, before they open a path.
    rest = unquote(path.removeprefix(prefix))
    segments = [segment.strip().strip("\"'").strip() for segment in rest.split("/")]
    is_home_or_option = not prefix and segments[0].startswith(("~", "-"))
    return (
        path.startswith(prefix)
        and not is_home_or_option
        and not _CONTROL_OR_BACKSLASH.search(rest)
        and all(segment not in ("", ".", "..") for segment in segments)
    )


def problem_with(constraint: Constraint) -> str | None:
    """Say why a constraint would accept any value, or none."""
    if _is_on_text(constraint) and _is_on_numbers(constraint):
        return "no value is both text and a number; keep the keys for one of them"
    limits = constraint.enum, constraint.pattern, constraint.max_length, constraint.under
    if all(key is None for key in limits) and not _is_on_numbers(constraint):
        return "it limits nothing; give it `enum`, `pattern`, `maxLength`, `under`, `minimum` or `maximum`"
    if not _in_order(constraint.minimum, constraint.maximum):
        return "`minimum` is above `maximum`; swap them"
    if not _in_order(constraint.min_length, constraint.max_length):
        return "`minLength` is above `maxLength`; swap them"
    return None


def describe(constraint: Constraint) -> str:
    return ", ".join(_phrases(constraint)) or "anything"


def _phrases(constraint: Constraint) -> Iterator[str]:
    if constraint.enum is not None:
        yield f"one of {quote(constraint.enum)}"
    elif _is_on_text(constraint) and constraint.pattern is None and constraint.under is None:
        yield "ANY text"
    if constraint.under is not None:
        yield f"a path that is written under the folder {quote(constraint.under)}"
    if constraint.pattern is not None:
        yield f"text that matches {quote(constraint.pattern)} in full"
    if constraint.min_length is not None:
        yield f"at least {constraint.min_length} characters long"
    if constraint.max_length is not None:
        yield f"at most {constraint.max_length} characters long"
    if _is_on_numbers(constraint):
        yield "a whole number" if constraint.integer else "a number"
    if constraint.minimum is not None:
        yield f"at least {constraint.minimum}"
    if constraint.maximum is not None:
        yield f"at most {constraint.maximum}"
