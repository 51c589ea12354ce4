"""The jexl cell. It evaluates pyjexl's syntax tree itself, because pyjexl's evaluator has Python's semantics."""

from collections.abc import Callable, Collection
from typing import Any

from pyjexl import parser as syntax

from memind_orchestrator.evaluators import jexl_syntax
from memind_orchestrator.evaluators.javascript import OPERATORS, UNDEFINED, member, to_string, truthy
from memind_schemas.plan.steps import Evaluate, NodeFailure
from memind_schemas.plan.values import Json, JsonObject

_TRANSFORMS: dict[str, Callable[..., Json]] = {
    "length": lambda value: member(value, "length"),
    "lower": str.lower,
    "upper": str.upper,
    "trim": str.strip,
}


def run_predicate(payload: Evaluate, transforms: Collection[str]) -> bool | str | None:
    if problem := jexl_syntax.syntax_problem(payload.source, transforms):
        raise NodeFailure("predicate_unevaluatable", problem)
    outputs = {
        key: {name: value for item in items for name, value in item.items()}
        for key, items in payload.outputs.items()
    }
    context = {key.partition(":")[0]: merged for key, merged in outputs.items()} | {"outputs": outputs}
    answer = evaluate(payload.source, context)
    if payload.cases is None:
        return truthy(answer)
    return label if (label := to_string(answer)) in payload.cases else None


def evaluate(source: str, context: JsonObject) -> Json:
    return _Evaluation(context, context).of(jexl_syntax.parse(source))


class _Evaluation:
    def __init__(self, context: JsonObject, element: Json) -> None:
        self._context = context
        self._element = element
        """What `.name` reads inside a filter."""

    def of(self, tree: Any) -> Json:
        match tree:
            case syntax.Literal():
                return tree.value
            case syntax.ArrayLiteral():
                return [self.of(part) for part in tree.value]
            case syntax.ObjectLiteral():
                return {key: self.of(part) for key, part in tree.value.items()}
            case syntax.Identifier():
                return member(self._owner(tree), tree.value)
            case syntax.FilterExpression():
                return self._filter(self.of(tree.subject), tree.expression)
            case syntax.Transform():
                return _TRANSFORMS[tree.name](self.of(tree.subject), *map(self.of, tree.args))
            case syntax.UnaryExpression():
                return not truthy(self.of(tree.right))
            case syntax.BinaryExpression():
                return self._binary(tree.operator.symbol, self.of(tree.left), tree.right)
            case syntax.ConditionalExpression():
                if not truthy(test := self.of(tree.test)):
                    return self.of(tree.alternate)
                return test if tree.consequent is None else self.of(tree.consequent)

    def _owner(self, identifier: Any) -> Json:
        if identifier.subject is None:
            return self._element if identifier.relative else self._context
        owner = self.of(identifier.subject)
        return member(owner, 0) if isinstance(owner, list) else owner

    def _binary(self, symbol: str, left: Json, right: Any) -> Json:
        if symbol in ("&&", "||"):
            return self.of(right) if truthy(left) == (symbol == "&&") else left
        return OPERATORS[symbol](left, self.of(right))

    def _filter(self, subject: Json, condition: Any) -> Json:
        if _is_relative(condition):
            elements = subject if isinstance(subject, list) else [] if subject is UNDEFINED else [subject]
            return [each for each in elements if truthy(_Evaluation(self._context, each).of(condition))]
        key = self.of(condition)
        if isinstance(key, bool):
            return subject if key else UNDEFINED
        return member(subject, key)


def _is_relative(tree: Any) -> bool:
    # A nested filter's condition refers to that filter's subject.
    if isinstance(tree, syntax.FilterExpression):
        return _is_relative(tree.subject)
    return (isinstance(tree, syntax.Identifier) and tree.relative) or any(
        map(_is_relative, jexl_syntax.parts(tree))
    )
