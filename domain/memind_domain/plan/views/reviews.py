"""A plan's past reviews, each with what changed after it."""

from collections.abc import Iterator

from memind_domain.plan.catalogue import Catalogue
from memind_domain.plan.digest import digest_of
from memind_domain.plan.quoting import quote_name
from memind_domain.plan.review import tool_digests
from memind_domain.plan.state import Plan, RecordedReview, content_at
from memind_domain.plan.views.diff import describe_difference, diff
from memind_schemas.plan.replies import PastReview

_MAX_CHANGES = 100
_MAX_CHANGE_LENGTH = 1000


def newest_first(plan: Plan, catalogue: Catalogue, skip: int) -> Iterator[PastReview]:
    for index in reversed(range(len(plan.reviews) - skip)):
        earlier = plan.reviews[index]
        if index + 1 < len(plan.reviews):
            later = plan.reviews[index + 1]
            changes = _changes(plan, earlier, later.review.digest, later.revision, _tools(later))
        else:
            content, _ = content_at(plan, catalogue.tools)
            digest = plan.digest or digest_of(content)
            changes = _changes(plan, earlier, digest, plan.revision, tool_digests(content))
        reason = earlier.note.reason if earlier.note else ""
        yield PastReview(earlier.review, earlier.revision, reason, changes)


def _changes(
    plan: Plan, earlier: RecordedReview, digest: str, revision: int, tools: dict[str, str] | None
) -> tuple[str, ...]:
    """What differs between a reviewed version of a plan and a later one. A changed tool comes first."""
    if digest == earlier.review.digest:
        return ()
    reviewed = _tools(earlier)
    if reviewed is None or tools is None:
        lines = ["the definitions of its tools may have changed; this review did not record them"]
    else:
        redefined = (name for name in tools if name in reviewed and reviewed[name] != tools[name])
        lines = [f"changed the catalogue's definition of the tool {quote_name(name)}" for name in redefined]
    differences = diff(plan, earlier.revision, revision).differences
    lines += (_shortened(describe_difference(each)) for each in differences[:_MAX_CHANGES])
    if (more := len(differences) - _MAX_CHANGES) > 0:
        lines.append(f"and {more} more; see the diff of revisions {earlier.revision} and {revision}")
    return tuple(lines)


def _tools(recorded: RecordedReview) -> dict[str, str] | None:
    return recorded.note.tools if recorded.note else None


def _shortened(line: str) -> str:
    if (more := len(line) - _MAX_CHANGE_LENGTH) > 0:
        return f"{line[:_MAX_CHANGE_LENGTH]}… and {more} more characters"
    return line
