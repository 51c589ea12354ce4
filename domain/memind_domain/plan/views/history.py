"""What a run did, in words, for the prose as executed."""

from collections.abc import Iterator

from memind_domain.plan.execution.scope import Scope
from memind_domain.plan.execution.state import Execution, Frame, frames_in_order
from memind_domain.plan.freeze.draft import Draft, dotted
from memind_domain.plan.paths import MISSING
from memind_domain.plan.quoting import quote, word

_LONGEST_REPEATED = 2000
"""Thousands of frames may each read one large output, so it is spelled out only once."""


def outcome(run: Execution) -> Iterator[str]:
    status = "running" if run.status == "waiting" else run.status
    yield f"Run {quote(run.run_id)}: {status}, after {run.steps} steps."
    if run.cause:
        yield f"Interrupted by {run.cause}."


def history(run: Execution, draft: Draft) -> dict[str, list[str]]:
    """By node, in the order of routes, so that it reads the same whichever step finished first."""
    lines: dict[str, list[str]] = {}
    shown: dict[str, str] = {}
    for frame in sorted(frames_in_order(run), key=lambda frame: frame.route):
        title = f"On route {quote(frame.route)}: {frame.status}"
        title += f", at attempt {frame.attempt}." if frame.attempt > 1 else "."
        details = _frame(run, draft, frame, shown)
        lines.setdefault(frame.node, []).extend([title, *(f"  {line}" for line in details)])
    return lines


def _frame(run: Execution, draft: Draft, frame: Frame, shown: dict[str, str]) -> Iterator[str]:
    if draft.shape.nodes[frame.node].kind != "transform":
        scope = Scope(run, frame)
        for place, reference in sorted(draft.reads.get(frame.node, ()), key=lambda read: dotted(read[0])):
            value = scope.read(reference)
            text = "missing" if value is MISSING else quote(value)
            yield f"{dotted(place)} was {shown.get(text, text)}"
            if len(text) > _LONGEST_REPEATED:
                first = f"{dotted(place)} of step {word(frame.node)} on route {quote(frame.route)}"
                shown.setdefault(text, f"the same as {first}")
    if frame.resolved:
        yield f"An operator chose to {frame.resolved[1]} it."
    if frame.failure:
        yield f"Failed with {frame.failure}: {quote(frame.error)}"
    if frame.output and frame.output.verdict:
        yield f"The verdict was {frame.output.verdict}."
    yield from (f"Took edge {word(taken.edge)} to {word(taken.to)}." for taken in frame.edges)
