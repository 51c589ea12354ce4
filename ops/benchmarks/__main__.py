"""Runs each suite on a new stack, and prints its figures as Markdown."""

import argparse
import importlib
import os
import platform

import uvloop

from ops.benchmarks.bench import new_bench

SUITES = [
    "runs",
    "jobs",
    "workspaces",
    "gateway",
    "plans",
    "shadow",
    "kit",
    "guard",
    "audit",
    "scale",
    "console",
    "surface",
    "takeover",
    "flood",
]


async def run_suite(name: str, seconds: float, with_peers: bool) -> None:
    module = importlib.import_module(f"ops.benchmarks.{name}")
    async with new_bench(seconds, with_peers, **getattr(module, "SETTINGS", {})) as bench:
        await module.suite(bench)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("ops/bench")
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default"
    )
    parser.add_argument("--seconds", type=float, default=8, help="how long each load lasts")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite named {unknown.pop()}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, fsync on")
    for suite in arguments.suites or SUITES:
        uvloop.run(run_suite(suite, arguments.seconds, not arguments.no_peers))
