"""What one frame can read: the outputs on its own route."""

from memind_domain.plan.execution.state import Execution, Frame
from memind_domain.plan.paths import MISSING, lookup
from memind_domain.plan.references import pick
from memind_schemas.plan.definitions import Reference
from memind_schemas.plan.execution import Output
from memind_schemas.plan.values import Json


class Scope:
    def __init__(self, run: Execution, frame: Frame) -> None:
        self._frames = run.frames
        self._visible = frame.scope

    def frame_of(self, node: str) -> Frame | None:
        return self._frames[self._visible[node]] if node in self._visible else None

    def output(self, reference: Reference) -> Output | None:
        frame = self.frame_of(reference.node)
        return frame.output if frame and reference.branch_id in (None, frame.route) else None

    def read(self, reference: Reference) -> Json:
        output = self.output(reference)
        return pick(output.items, reference) if output else MISSING

    def read_merged(self, reference: Reference) -> Json:
        """As a predicate reads: one record, in which later items' fields win."""
        output = self.output(reference)
        if output is None:
            return MISSING
        return lookup({key: value for item in output.items for key, value in item.items()}, reference.path)
