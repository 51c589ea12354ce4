"""Builds the message that an agent is given."""

from collections.abc import Sequence
from pathlib import Path

from memind_orchestrator.worker.assignment import Assignment


def prompt(assignment: Assignment, inputs: Sequence[Path] = ()) -> str:
    # Aider and Goose take a message that starts with "/" or "!" as a command, so ours never does.
    text = f"Task:\n{assignment.instruction}\n"
    if assignment.feedback:
        text += (
            "\nAn earlier attempt at this task failed a check, and all of its changes were discarded. "
            f"The check's output was:\n{assignment.feedback}\n"
        )
    if inputs:
        text += "\nRead-only input files:\n" + "".join(f"{path}\n" for path in inputs)
    return text
