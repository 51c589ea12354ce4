"""Parses jexl with pyjexl, amended where it refuses or misreads what the npm package accepts."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from parsimonious import Grammar, ParseError, VisitationError
from pyjexl import JEXL
from pyjexl.parser import ConditionalExpression, Identifier, Literal, Parser, Transform

MAX_SOURCE_LENGTH = 8192

_STOCK = JEXL()
_AMENDMENTS = r"""
conditional_expression = conditional_test _ "?" _ expression? _ ":" _ expression
transform = _ "|" _ identifier transform_arguments?
attribute = _ "." identifier
boolean = ~r"(true|false)(?![\w$])"
"""
_GRAMMAR = Grammar(f"{_STOCK.grammar}\n{_AMENDMENTS}")  # A later rule replaces an earlier one.
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?""")
_HINTS = {
    "===": "write `==` for `===`",
    "!==": "write `!=` for `!==`",
    r"\band\b": "write `&&` for `and`",
    r"\bor\b": "write `||` for `or`",
    r"\bnot\b": "write `!` for `not`",
    r"(?<![=!<>])=(?!=)": "write `==` for `=`",
}


class _Parser(Parser):  # type: ignore[misc]
    def visit_conditional_expression(self, node: Any, children: list[Any]) -> Any:
        test, _, _, _, consequent, _, _, _, alternate = children
        return ConditionalExpression(test, consequent[0] if isinstance(consequent, list) else None, alternate)

    def visit_transform(self, node: Any, children: list[Any]) -> Any:
        return super().visit_transform(node, children[2:])

    def visit_attribute(self, node: Any, children: list[Any]) -> Any:
        return children[-1]

    def visit_string(self, node: Any, children: list[Any]) -> Any:
        quote, text = node.text[0], node.text[1:-1]
        return Literal(re.sub(rf"\\([\\{quote}])", r"\1", text))


def parse(source: str) -> Any:
    return _Parser(_STOCK.config).visit(_GRAMMAR.parse(source))


def parts(tree: Any) -> Iterator[Any]:
    """The direct subexpressions of an expression."""
    for name in tree.fields:
        value = getattr(tree, name) if name != "parent" else None
        members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        yield from (member for member in members if hasattr(member, "fields"))


def syntax_problem(source: str, transforms: Collection[str]) -> str | None:
    if len(source) > MAX_SOURCE_LENGTH:
        return f"it is over {MAX_SOURCE_LENGTH} characters"
    try:
        return next(_problems(parse(source), transforms), None)
    except ParseError as error:
        hints = (hint for mistake, hint in _HINTS.items() if re.search(mistake, _STRING.sub('""', source)))
        hint = next(hints, "write one such as node.field == 'x' && node.count > 1, with no statement")
        return f"it is not one expression, near column {error.column()}; {hint}"
    except (RecursionError, VisitationError):
        return "it is nested too deep"


def fields_read(source: str) -> set[tuple[str, str]]:
    """Each `node.field` in a source that has no syntax problem."""
    try:
        found, trees = set(), [parse(source)]
    except (RecursionError, VisitationError):  # It only just fitted on the stack of the syntax check.
        return set()
    while trees:
        tree = trees.pop()
        root = tree.subject if isinstance(tree, Identifier) else None
        if isinstance(root, Identifier) and not root.subject and not root.relative:
            found.add((root.value, tree.value))
        trees += parts(tree)
    return found


def _problems(tree: Any, transforms: Collection[str]) -> Iterator[str]:
    if isinstance(tree, Transform) and tree.name not in transforms:
        instead = f"use one of {', '.join(sorted(transforms))}" if transforms else "none is, so remove it"
        yield f"the transform {tree.name} is not allowed; {instead}"
    if isinstance(tree, Identifier) and tree.value == "ctx" and not tree.subject and not tree.relative:
        yield "there is no `ctx`; name a node directly, or use outputs[key]"
    for part in parts(tree):
        yield from _problems(part, transforms)
