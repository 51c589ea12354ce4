"""The demo: runs each chapter on one temporary stack."""

import argparse
import asyncio
import tempfile
from pathlib import Path

from ops.harness import Stack
from ops.tour import canary, console, fallback, plans, rollout, runs, shadow
from ops.tour.output import heading, say

if __name__ == "__main__":
    parser = argparse.ArgumentParser("ops/demo")
    parser.add_argument("--stay", action="store_true", help="keep the stack up afterwards, for the console")
    arguments = parser.parse_args()
    heading("Starting PostgreSQL, NATS and the services")
    with tempfile.TemporaryDirectory() as scratch, Stack(Path(scratch, "stack"), **canary.SETTINGS) as stack:
        for name, process in stack.processes().items():
            say(f"{process.pid:>7}  {name}")
        for chapter in (runs, shadow, canary, fallback, rollout, plans):
            asyncio.run(chapter.demonstrate(stack))
        if arguments.stay:
            console.stay(stack)
    heading("Everything has stopped. To look around in the console next time: ops/demo --stay")
