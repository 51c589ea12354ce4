"""Plays each chapter of the demo on one throwaway stack."""

import asyncio
import tempfile
from pathlib import Path

from ops.harness import Stack
from ops.tour import canary, runs, shadow
from ops.tour.stage import heading, say

if __name__ == "__main__":
    heading("Starting PostgreSQL, NATS and the services")
    with tempfile.TemporaryDirectory() as scratch, Stack(Path(scratch, "stack"), **canary.SETTINGS) as stack:
        for name, process in stack.processes().items():
            say(f"{process.pid:>7}  {name}")
        for chapter in (runs, shadow, canary):
            asyncio.run(chapter.play(stack))
    heading("Everything has stopped. For a stack that stays: .venv/bin/memind-orchestrator up")
