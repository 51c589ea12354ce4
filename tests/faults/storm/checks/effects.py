"""Checks on the files that in-place agents, tools and Native wrote. They do not rely on the log."""

from collections import Counter
from itertools import groupby


def one_writer_at_a_time(history):
    """If a writer's lines are not contiguous, it was still working after another writer had started."""
    for workspace, writes in history.writes.items():
        blocks = Counter(writer for writer, _ in groupby(writes, _writer))
        for writer, count in blocks.items():
            if count > 1:
                yield f"{writer} shared the workspace {workspace}"


def native_or_orchestrator(history):
    for task in _launches(history).keys() & history.native:
        yield f"{task} ran both in Native and in the orchestrator"


def repeated_only_if_safe(history):
    for task, launches in _launches(history).items():
        if launches > history.launches_allowed.get(task, launches):
            yield f"{task} ran {launches} times"


def success_was_real(history):
    for task in history.succeeded - _launches(history).keys():
        yield f"{task} succeeded, and wrote nothing"


def _writer(write):
    """Who held the workspace: one launch of an agent, or a whole plan, whose steps may run concurrently."""
    plan, _, step = write.task.partition(".")
    return plan if step else write


def _launches(history):
    return Counter(write.task for writes in history.writes.values() for write in set(writes))
