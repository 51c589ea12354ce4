"""Cells: the languages in which the predicates of branch and select nodes can be written."""

from typing import Literal

from memind_schemas.base import Record

Cell = Literal["structured", "jexl", "lua"]
JexlTransform = Literal["length", "lower", "upper", "trim"]


class Cells(Record):
    """The cells, and the jexl pipe transforms, that the operator has enabled."""

    enabled: frozenset[Cell] = frozenset()
    jexl_transforms: frozenset[JexlTransform] = frozenset()
