import pytest

from memind_orchestrator.worker.adapters.aider_history import dropped_edits
from memind_orchestrator.worker.assignment import JobEnded

BLOCK = "<<<<<<< SEARCH\nold\n=======\nnew\n>>>>>>> REPLACE\n```\n"
ADDED = "\n> b.py  \n> Add file to the chat? (Y)es/(N)o/(D)on't ask again [Yes]: y  \n"
GIVEN = "> Added src/a.py to the chat.  \n> Added my notes.md to the chat.  \n"


def using(edit_format):
    return f"> Model: openai/m with {edit_format} edit format  \n"


@pytest.mark.parametrize(
    ("history", "dropped"),
    [
        (f"src/a.py\n```python\n{BLOCK}{ADDED}", ["a.py"]),
        (f"```\ncafé.py\n{BLOCK}{ADDED}> Applied edit to b.py  \n", ["café.py"]),
        (f"**a.py**\n```\n{BLOCK}\n```python\n{BLOCK}{ADDED}> Applied edit to src/a.py  \n", []),
        (f"a.py\n```\n{BLOCK}> Applied edit to a.py  \nShow me b.py\n{ADDED}", []),
        (f"Dockerfile\n```\n{BLOCK}{ADDED}> Applied edit to b.py  \n", ["Dockerfile"]),
        (f"Run\n```sh\nmake\n```\nShow me b.py\n{ADDED}", []),
        (
            f"{using('whole')}a.py\n```python\npass\n```\n\n**c.py**\n```\npass\n```\n{ADDED}",
            ["a.py", "c.py"],
        ),
        (
            f"{using('whole')}a.py\n```\npass\n```\n{ADDED}a.py\n```\npass\n```\n> Applied edit to a.py  \n",
            [],
        ),
        (
            f"{using('whole')}a.py\n```\ncut off\n{ADDED}b.py\n```\npass\n```\n> Applied edit to b.py  \n",
            ["a.py"],
        ),
        (f"{using('udiff')}```diff\n--- a/a.py\n+++ b/a.py\n@@ ... @@\n-old\n+new\n```\n{ADDED}", ["a.py"]),
        (
            f"{using('udiff-simple')}{GIVEN}```diff\n@@ ... @@\n-old\n+new\n```\n{ADDED}",
            ["a.py or my notes.md"],
        ),
        (f"{GIVEN}my notes.md\n```\n{BLOCK}{ADDED}> Applied edit to b.py  \n", ["a.py or my notes.md"]),
        (f"{GIVEN}my notes.md\n```\n{BLOCK}{ADDED}> Applied edit to my notes.md  \n", []),
        (f"{using('editor-whole')}a.py\n<source>\npass\n</source>\n{ADDED}", ["a.py"]),
        (f"{using('whole')}Show me these files:\n\n```\nb.py\n```\n{ADDED}", []),
    ],
)
def test_an_edit_counts_as_dropped_until_its_file_is_edited(history, dropped):
    assert dropped_edits(history) == dropped


def test_a_format_that_cannot_be_checked_is_no_success():
    with pytest.raises(JobEnded, match='"architect"; set edit_format to one of diff, '):
        dropped_edits(f"{using('architect')}> Applied edit to a.py  \n")
