"""Which predicate cells an operator has turned on."""

from typing import Literal

from memind_schemas.base import Record

Cell = Literal["structured", "jexl", "lua"]
JexlTransform = Literal["length", "lower", "upper", "trim"]


class Cells(Record):
    enabled: frozenset[Cell] = frozenset()
    jexl_transforms: frozenset[JexlTransform] = frozenset()
