"""Sets up the sites that a chapter's worker changes."""

import sys
from pathlib import Path

from ops.harness import Stack
from ops.tour.output import say


def can_run_agents() -> bool:
    """If this machine cannot, say that the chapter is skipped."""
    if sys.platform != "linux":
        say("Skipped: a worker confines its programs with bubblewrap, which needs Linux.")
    return sys.platform == "linux"


def worker_config(stack: Stack, chapter: str) -> Path:
    return stack.data_dir.with_name(chapter) / "worker.toml"


def new_site(stack: Stack, chapter: str, worker_file: str, name: str) -> tuple[Path, Path]:
    """Write the chapter's worker file, and make the empty folder `sites/NAME` beside it. Returns both paths."""
    config = worker_config(stack, chapter)
    site = config.with_name("sites") / name
    site.mkdir(parents=True)
    config.write_text(worker_file)
    return config, site
