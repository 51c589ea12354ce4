"""Reads the docstrings of a class's fields from its source, because Python does not keep them."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise


def of_fields(kind: type) -> dict[str, str]:
    found = {}
    for ancestor in reversed(kind.__mro__):
        if ancestor.__module__.startswith("memind_"):
            found |= _in_module(ancestor.__module__).get(ancestor.__name__, {})
    return found


def one_line(text: str | None) -> str:
    return " ".join((text or "").split())


@cache
def _in_module(name: str) -> dict[str, dict[str, str]]:
    module = ast.parse(inspect.getsource(sys.modules[name]))
    return {node.name: _in_class(node) for node in module.body if isinstance(node, ast.ClassDef)}


def _in_class(definition: ast.ClassDef) -> dict[str, str]:
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(field)), ast.Expr(ast.Constant(str(text))):
                found[field] = one_line(text)
    return found
