"""Keeps the stack running, so that the user can explore the demo's data in the console."""

import shlex
from contextlib import suppress

from ops.harness import Stack
from ops.tour.output import heading, say


def stay(stack: Stack) -> None:
    heading("The stack stays up until Ctrl-C")
    say(f"console  {stack.setting('url')}/console/")
    say(f"log in with what this prints: grep ADMIN_TOKEN {shlex.quote(str(stack.data_dir / 'env'))}")
    with suppress(KeyboardInterrupt):
        stack.up.wait()
