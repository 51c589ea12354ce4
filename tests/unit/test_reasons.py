"""The wording of the reasons for which runs and jobs end."""

import re
from pathlib import Path

from memind_orchestrator.wording.reasons import REASONS

DOCS = Path(__file__).parents[2] / "docs"


def test_every_error_code_in_the_docs_is_put_in_words():
    rows = []
    for page in ("attempts.md", "workers.md"):
        section = (DOCS / page).read_text().split("## Error codes\n")[1].split("\n## ")[0]
        rows += [line for line in section.splitlines() if line.startswith("|")]
    named = {code for row in rows for code in re.findall(r"`([a-z]+_\w+)`", row)}
    assert {"verify_failed", "command_failed"} <= named <= REASONS.keys()
