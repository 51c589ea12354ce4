"""Lets a test pause an attempt before or after a function of commit and apply, while its worker runs on.

The test makes the file `STORM_BREAKPOINTS/WORKSPACE/before FUNCTION`, or `after FUNCTION`. The first attempt to
get there replaces it with a `.reached` file that names the worker and the job, and waits until that is deleted.
"""

import asyncio
import inspect
import os
import sys
import time
from contextvars import ContextVar
from pathlib import Path

from memind_orchestrator.client import Client
from memind_orchestrator.worker.agent_attempt import AgentAttempt
from memind_orchestrator.worker.workspace import journal, journal_steps, renames, staging
from memind_schemas.errors import Refusal

_FUNCTIONS = {
    staging: "check_conflicts stage_file sync_staged write_journal",
    Client: "commit_job report_applied",
    journal.Journal: "apply",
    journal_steps: "add_path remove_file replace_file remove_folder change_mode sync_folders",
    journal: "write_result save_aside remove_journal_file remove_journal_folder",
    renames: "rename_no_replace exchange",
}
_request = ContextVar("request", default=None)


def install():
    run = AgentAttempt.run

    async def run_with_request(attempt):
        _request.set(attempt._claimed.request)
        await run(attempt)

    AgentAttempt.run = run_with_request
    for owner, names in _FUNCTIONS.items():
        for name in names.split():
            function = getattr(owner, name)
            wrap = _wrap_command if inspect.iscoroutinefunction(function) else _wrap_function
            setattr(owner, name, wrap(name, function))


def _wrap_function(name, function):
    def wrapper(*arguments):
        _pause_at(f"before {name}")
        result = function(*arguments)
        _pause_at(f"after {name}")
        return result

    return wrapper


def _wrap_command(name, send):
    """After a command, the engine has recorded it, and the worker never gets that answer."""

    async def wrapper(*arguments):
        await asyncio.to_thread(_pause_at, f"before {name}")
        reply = await send(*arguments)
        if await asyncio.to_thread(_pause_at, f"after {name}"):
            raise Refusal("unavailable", "the answer was lost")
        return reply

    return wrapper


def _pause_at(step):
    """Returns whether there was a breakpoint."""
    if (request := _request.get()) is None:
        return False
    file = Path(os.environ["STORM_BREAKPOINTS"], request.workspace, step)
    if not file.exists():
        return False
    worker = Path(sys.orig_argv[-1]).stem
    file.write_text(f"{worker} {request.job_id}")
    reached = file.rename(file.with_suffix(".reached"))
    while reached.exists():
        time.sleep(0.05)
    return True
