"""Builds the report that goes with an attempt's commit or completion, within the size of one message."""

from collections.abc import Iterable, Iterator, Sequence

from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.workspace import ChangeSet
from memind_schemas.codec import encode
from memind_schemas.fields import MAX_MESSAGE_BYTES
from memind_schemas.results import (
    MAX_LISTED_PATHS,
    MAX_SUMMARY_CHARACTERS,
    AttemptReport,
    CheckResult,
    FileChange,
)


def build_report(
    context: JobContext | None, changes: ChangeSet | None, checks: Sequence[CheckResult]
) -> AttemptReport:
    if context is None:
        return AttemptReport()
    files = {
        change.path: change.status
        for change in (changes.changes if changes else ())
        if not change.is_only_folder
    }
    summary = context.summary and context.redact(context.summary.strip())[:MAX_SUMMARY_CHARACTERS]
    return AttemptReport(
        summary=summary or None,
        files_changed=tuple(FileChange(context.redact(path), files[path]) for path in first_paths(files)),
        files_changed_count=len(files),
        checks=tuple(checks),
        usage=context.usage,
    )


def first_paths(paths: Iterable[str]) -> Iterator[str]:
    """The first paths, up to the number that one message may list."""
    size = 0
    for _, path in zip(range(MAX_LISTED_PATHS), paths, strict=False):
        size += len(encode(path))
        if size > MAX_MESSAGE_BYTES // 2:
            return
        yield path
