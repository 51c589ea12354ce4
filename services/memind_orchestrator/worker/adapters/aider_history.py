"""Finds, in Aider's chat history, the edits that it did not make. Aider exits with 0 in spite of them.

The history quotes Aider's own messages with "> ", and has the model's replies as they came.
"""

import re
from pathlib import PurePosixPath

from memind_orchestrator.worker.assignment import job_failure

_EDIT_FAILURE = re.compile(
    r"^> (Only \d+ reflections allowed, stopping\.|Unable to create .+, skipping edits\.|Unable to write file .+"
    r"|Skipping edits to .+|Cmd\('git'\) failed.+)  $",
    re.MULTILINE,
)
_EDIT_FORMAT = re.compile(r"^> .+ with ([\w-]+) edit format", re.MULTILINE)
# Aider asks for tags in place of backticks if a file in the chat has backticks.
_FENCE = r"(?:```|</?(?:source|code|pre|codeblock|sourcecode)>).*\n"
_FILE_NAME = rf"(?:(?!{_FENCE})[#*` ]*(?P<proposed>[^\s*`:]+)[*`: ]*\n)?"
_ASKS_TO_ADD = r"  \n> Add file to the chat\?"

_SEARCH_BLOCK = rf"{_FILE_NAME}(?:{_FENCE})?<{{5,9}} SEARCH"
_WHOLE_FILE = rf"{_FILE_NAME}{_FENCE}(?:(?!{_FENCE}|> .+{_ASKS_TO_ADD}).*\n)*(?:{_FENCE})?"
_HUNK = r"(?:\+\+\+ (?P<proposed>.+)\n)?@@"

PROPOSED_EDIT = {
    "diff": _SEARCH_BLOCK,
    "diff-fenced": _SEARCH_BLOCK,
    "editor-diff": _SEARCH_BLOCK,
    "editor-diff-fenced": _SEARCH_BLOCK,
    "whole": _WHOLE_FILE,
    "editor-whole": _WHOLE_FILE,
    "udiff": _HUNK,
    "udiff-simple": _HUNK,
}
"""For each edit format that can be checked, the pattern of one edit in a reply."""


def unchecked_format(name: str) -> str:
    return (
        f'a dropped edit cannot be detected in the format "{name}"; '
        f"set edit_format to one of {', '.join(PROPOSED_EDIT)}"
    )


def check_edits(history: bytes) -> None:
    """Raises JobEnded unless Aider made every edit that the model proposed."""
    text = history.decode(errors="replace")
    if failure := _EDIT_FAILURE.search(text):
        raise job_failure("edit_failed", f"Aider could not make an edit: {failure[1]}")
    if dropped := dropped_edits(text):
        raise job_failure("edit_failed", f"Aider dropped the model's edits to {', '.join(dropped)}")


def dropped_edits(history: str) -> list[str]:
    """Aider drops all edits of a reply that names a file outside the chat. Returns the files never edited since.

    An edit that names no file may be for any file that the model had seen or named.
    Only base names are compared, as Aider accepts those for paths.
    """
    announced = _EDIT_FORMAT.search(history)
    edit_format = announced[1] if announced else "diff"
    if edit_format not in PROPOSED_EDIT:
        raise job_failure("edit_failed", unchecked_format(edit_format))
    events = (
        r"^(?:> Added (?P<given>.+) to the chat\.  $"
        rf"|> (?P<asked>.+){_ASKS_TO_ADD}"
        r"|> Applied edit to (?P<applied>.+)  $"
        rf"|{PROPOSED_EDIT[edit_format]})"
    )
    in_chat: set[str] = set()
    # An edit is held as the set of files that it may be for.
    in_reply: set[frozenset[str]] = set()
    dropped: set[frozenset[str]] = set()
    for event in re.finditer(events, history, re.MULTILINE):
        name = PurePosixPath(event[event.lastgroup]).name if event.lastgroup else ""
        match event.lastgroup:
            case "proposed":
                in_reply.add(frozenset([name]))
            case None:
                if candidates := frozenset(in_chat).union(*in_reply):
                    in_reply.add(candidates)
            case "asked":
                dropped |= in_reply
            case "applied":
                dropped = {edit for edit in dropped if name not in edit}
        if event.lastgroup in ("given", "asked", "applied"):
            in_chat.add(name)
            in_reply.clear()
    return sorted(" or ".join(sorted(edit)) for edit in dropped)
