"""Pages a plan's ops, reviews, results and history, so that no reply exceeds the broker's message limit."""

from collections.abc import Iterable
from itertools import islice
from typing import TypeVar

from memind_domain.plan.catalogue import Catalogue
from memind_domain.plan.execution.state import Execution, frames_in_order, status_of
from memind_domain.plan.state import Plan
from memind_domain.plan.views.reviews import newest_first
from memind_schemas.codec import encode
from memind_schemas.plan.replies import FrameResult, HistoryPage, OpPage, ResultPage, ReviewPage

T = TypeVar("T")

_PAGE_BYTES = 512 * 1024
_PAGE_CHARACTERS = _PAGE_BYTES // 4
_PAGE_REVIEWS = 10
"""Each review is compared with the next, which folds the plan's ops twice."""


def ops(plan: Plan, after: int) -> OpPage:
    return OpPage(*_page(plan.ops[after:], after))


def reviews(plan: Plan, catalogue: Catalogue, after: int) -> ReviewPage:
    page, _ = _page(islice(newest_first(plan, catalogue, after), _PAGE_REVIEWS), after)
    return ReviewPage(page, after + len(page) if after + len(page) < len(plan.reviews) else None)


def results(run: Execution, after: int) -> ResultPage:
    """A loop's own entry has no output, because each of its items has an entry."""
    each = (
        FrameResult(
            frame.node,
            frame.key,
            status_of(run, frame),
            None if frame.loop else frame.output,
            frame.failure,
            frame.error,
            frame.item,
        )
        for frame in frames_in_order(run)[after:]
    )
    return ResultPage(*_page(each, after), run.run_id)


def history(lines: Iterable[str], after: int) -> HistoryPage:
    """The cursor counts characters, since one line may be longer than a page."""
    page, start, end = [], 0, after + _PAGE_CHARACTERS
    for line in lines:
        if start + len(line) >= after:
            page.append(f"{line}\n"[max(after - start, 0) : end - start])
        start += len(line) + 1
        if start > end:
            return HistoryPage("".join(page), end)
    return HistoryPage("".join(page), None)


def _page(entries: Iterable[T], after: int) -> tuple[tuple[T, ...], int | None]:
    """Return as many entries as fit, but at least one, and the cursor of the next page."""
    page: list[T] = []
    size = 0
    for entry in entries:
        size += len(encode(entry))
        if page and size > _PAGE_BYTES:
            return tuple(page), after + len(page)
        page.append(entry)
    return tuple(page), None
