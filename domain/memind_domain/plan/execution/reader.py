"""Reads the outputs that one frame can see: those of the earlier frames on its route."""

import math

from memind_domain.plan.execution.frames import Frame
from memind_domain.plan.execution.state import Execution, enclosing_loop
from memind_domain.plan.paths import MISSING, lookup
from memind_domain.plan.references import select_value
from memind_schemas.plan.definitions import ITEM, OWN_ROUTE, Reference
from memind_schemas.plan.outputs import Output
from memind_schemas.plan.steps import MAX_STEP_BYTES, NodeFailure
from memind_schemas.plan.values import Json, JsonObject

BYTES_PER_VALUE = 4
"""How much JSON counts as one value, where its size is known and its values have not been counted."""
_CHARACTERS_PER_VALUE = 256
"""How much text counts as one value. Searching text is far quicker than comparing the members of a list."""


class OutputNotLoaded(Exception):
    """The frame reads a stored output, which only a worker can download."""


class FrameReader:
    """Resolves references for one frame.

    It counts the values it examines and fails the node past `max_values`, because it runs on the engine's
    loop and blocks all other commands meanwhile.
    """

    def __init__(
        self, run: Execution, frame: Frame, max_values: float = math.inf, max_bytes: int = MAX_STEP_BYTES
    ) -> None:
        self._frames = run.frames
        self._loop = enclosing_loop(run, frame)
        self._item = frame.item
        self._visible = frame.visible
        self._max_values = max_values
        self._merged: dict[str, JsonObject] = {}
        self.values_read = 0
        self.max_bytes = max_bytes
        """The most that the frame's references may read in all."""
        self.is_legacy = run.program is not None and run.program.content.is_legacy

    def count(self, values: int) -> None:
        self.values_read += values
        if self.values_read > self._max_values:
            raise NodeFailure("too_large", f"it reads over {self._max_values} values; have it read fewer")

    def frame_of(self, node: str) -> Frame | None:
        return self._frames[self._visible[node]] if node in self._visible else None

    def output_of(self, frame: Frame) -> Output | None:
        """A frame's output. That of a failed frame is one item, which holds its error."""
        if frame.status == "failed" and not self.is_legacy:
            return Output(({"error": {"code": frame.failure, "message": frame.error}},))
        return _loaded(frame.output) if frame.output else None

    def output(self, reference: Reference) -> Output | None:
        frame = self.frame_of(reference.node)
        if frame and (reference.branch_id in (None, OWN_ROUTE) or reference.branch_id == frame.route):
            return self.output_of(frame)
        return None

    def _element(self) -> Json:
        """The element of the list for which this frame's call is made."""
        if self._item is None:
            return MISSING
        assert self._loop and self._loop.elements
        return _loaded(self._loop.elements).items[self._item]["value"]

    def read(self, reference: Reference) -> Json:
        if reference.node == ITEM:
            return lookup(self._element(), reference.path)
        output = self.output(reference)
        if output is None:
            return MISSING
        self.count(len(output.items) if reference.select == "all" else 1)
        return select_value(output.items, reference)

    def read_merged(self, reference: Reference) -> Json:
        """Read as a predicate does: the node's items are merged into one record, and later items win."""
        output = self.output(reference)
        if output is None:
            return MISSING
        if reference.node not in self._merged:
            self.count(len(output.items) + sum(map(len, output.items)))
            self._merged[reference.node] = dict(pair for item in output.items for pair in item.items())
        found = lookup(self._merged[reference.node], reference.path)
        if isinstance(found, list | str):
            self.count(len(found) if isinstance(found, list) else len(found) // _CHARACTERS_PER_VALUE)
        return found


def _loaded(output: Output) -> Output:
    if output.stored:
        raise OutputNotLoaded
    return output
