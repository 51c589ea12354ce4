"""Builds the message that an agent is given."""

from collections.abc import Sequence
from pathlib import Path


def prompt(instruction: str, inputs: Sequence[Path] = ()) -> str:
    # Aider and Goose take a message that starts with "/" or "!" as a command, so ours never does.
    text = f"Task:\n{instruction}\n"
    if inputs:
        text += "\nRead-only input files:\n" + "".join(f"{path}\n" for path in inputs)
    return text
