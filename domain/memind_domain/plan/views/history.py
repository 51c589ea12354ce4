"""Describes what a run did, for the prose that `plans show --executed` prints."""

from collections import defaultdict
from collections.abc import Iterator

from memind_domain.plan.execution.frames import Frame
from memind_domain.plan.execution.reader import FrameReader, OutputNotLoaded
from memind_domain.plan.execution.state import Execution, status_of
from memind_domain.plan.freeze.draft import Draft, dotted
from memind_domain.plan.paths import MISSING
from memind_domain.plan.quoting import quote, quote_name
from memind_domain.plan.references import Location, parse_reference, references_in
from memind_schemas.plan.definitions import ITEM, Call, Reference
from memind_schemas.plan.steps import NodeFailure

_MAX_REPEATED_LENGTH = 2000
"""A longer value is printed only once, because thousands of frames may read the same output."""
_MAX_ROUTE_LENGTH = 1000


class History:
    """Produces the lines that describe a run's outcome, and what each of its frames read and did."""

    def __init__(self, run: Execution, draft: Draft) -> None:
        self._run = run
        self._draft = draft
        self._frames: defaultdict[str, list[Frame]] = defaultdict(list)
        for frame in run.frames.values():
            self._frames[frame.node].append(frame)
        self._quoted: dict[tuple[int | None, Reference], str] = {}
        self._first_shown: dict[str, str] = {}

    def outcome(self) -> Iterator[str]:
        run = self._run
        status = "running" if run.status == "waiting" else run.status
        yield f"Run {quote(run.run_id)}: {status}, after {run.steps} steps."
        if run.cause:
            yield f"Interrupted by {run.cause}."

    def of_node(self, node: str) -> Iterator[str]:
        """Describe a node's frames, sorted by route so that the text does not depend on which finished first."""
        if not self._frames[node]:
            yield "Did not run."
        for frame in sorted(self._frames[node], key=lambda frame: (frame.route_chunks, frame.number)):
            attempt = f", at attempt {frame.attempt}" if frame.attempt > 1 else ""
            place = f"On {_route(frame)}" if frame.item is None else f"Item {frame.item}"
            yield f"{place}: {status_of(self._run, frame)}{attempt}."
            if frame.loop:
                yield f"  Its list had {frame.loop.count} elements."
            elif not self._draft.reads_artifact(node):
                yield from (f"  {line}" for line in self._reads(frame))
            yield from (f"  {line}" for line in _ending(frame))

    def _reads(self, frame: Frame) -> Iterator[str]:
        reads = [(dotted(location), reference) for location, reference in self._references_of(frame.node)]
        for location, reference in sorted(reads, key=lambda read: read[0]):
            text = self._value(frame, reference)
            if first := self._first_shown.get(text):
                text = f"the same as {first}"
            elif len(text) > _MAX_REPEATED_LENGTH:
                self._first_shown[text] = f"{location} of step {quote_name(frame.node)} on {_route(frame)}"
            yield f"{location} was {text}"

    def _references_of(self, node: str) -> list[tuple[Location, Reference]]:
        """A node's references as they were written. The draft's `reads` has replaced those to `$item`."""
        definition = self._draft.definitions.get(node)
        if isinstance(definition, Call) and definition.for_each:
            return [
                (at, parse_reference(each, legacy=False))
                for at, each in references_in(definition.args, ("args",))
            ]
        return self._draft.reads.get(node, [])

    def _value(self, frame: Frame, reference: Reference) -> str:
        source = frame.number if reference.node == ITEM else frame.visible.get(reference.node)
        key = source, reference
        if key not in self._quoted:
            try:
                value = FrameReader(self._run, frame).read(reference)
                self._quoted[key] = "missing" if value is MISSING else quote(value)
            except OutputNotLoaded:
                self._quoted[key] = "in a stored result"
            except NodeFailure:
                self._quoted[key] = "one of several items"
        return self._quoted[key]


def _route(frame: Frame) -> str:
    if len(route := frame.route) > _MAX_ROUTE_LENGTH:
        return f"a route that ends {quote(route[-_MAX_ROUTE_LENGTH:])}"
    return f"route {quote(route)}"


def _ending(frame: Frame) -> Iterator[str]:
    if frame.resolved:
        yield f"An operator chose to {frame.resolved[1]} it."
    if frame.failure:
        yield f"Failed with {frame.failure}: {quote(frame.error)}"
    if frame.output and frame.output.verdict:
        yield f"The verdict was {frame.output.verdict}."
    yield from (f"Took edge {quote_name(taken.edge)} to {quote_name(taken.to)}." for taken in frame.edges)
