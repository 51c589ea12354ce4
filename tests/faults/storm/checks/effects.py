"""What must be true of the files that agents, tools and Native wrote. The log has no say in these."""

from collections import Counter
from itertools import groupby


def one_writer_at_a_time(history):
    """A writer whose lines are not all together was still at work after another had begun."""
    for workspace, writes in history.writes.items():
        spells = Counter(writer for writer, _ in groupby(writes, _writer))
        for writer, count in spells.items():
            if count > 1:
                yield f"{writer} shared the workspace {workspace}"


def native_or_orchestrator(history):
    for task in _launches(history).keys() & history.native:
        yield f"{task} ran both in Native and here"


def repeated_only_if_safe(history):
    for task, launches in _launches(history).items():
        if launches > history.launches_allowed.get(task, launches):
            yield f"{task} ran {launches} times"


def success_was_real(history):
    for task in history.succeeded - _launches(history).keys():
        yield f"{task} succeeded, and wrote nothing"


def _writer(write):
    """An agent has a workspace for one launch. A plan has it for all its steps, which may run side by side."""
    plan, _, step = write.task.partition(".")
    return plan if step else write


def _launches(history):
    return Counter(write.task for writes in history.writes.values() for write in set(writes))
