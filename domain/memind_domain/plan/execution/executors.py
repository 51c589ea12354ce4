"""Which executor a node's steps are queued for, so that they reach only a worker that can do them."""

from memind_domain.plan.predicates import STRUCTURED
from memind_schemas.plan.definitions import Branch, Call, Definition, Reason, Select, Transform
from memind_schemas.plan.steps import CELL_PREFIX, REASON_EXECUTOR, TOOL_PREFIX, TRANSFORM_EXECUTOR


def executor_of(definition: Definition) -> str | None:
    """None for a node that the engine decides by itself."""
    match definition:
        case Call():
            return TOOL_PREFIX + definition.tool
        case Reason():
            return REASON_EXECUTOR
        case Transform():
            return TRANSFORM_EXECUTOR
        case Branch() | Select() if definition.evaluator != STRUCTURED:
            return CELL_PREFIX + definition.evaluator
    return None
