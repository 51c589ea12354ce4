"""Kills and freezes the deployment's processes for the length of a block."""

from contextlib import asynccontextmanager, suppress

import psutil

from tests.support import paused


@asynccontextmanager
async def killed(deployment, *names):
    """Kill the named processes, and let them be restarted when the block ends."""
    for name in names:
        await deployment.process(name)
    for name in names:
        with suppress(psutil.NoSuchProcess):
            process = await deployment.process(name)
            deployment.children[name].wanted.clear()
            process.kill()
    try:
        yield
    finally:
        for name in names:
            deployment.children[name].wanted.set()


@asynccontextmanager
async def frozen(deployment, *names):
    """Freeze the named processes. PostgreSQL's backends are frozen too, but a worker's children are not."""
    processes = []
    for name in names:
        with suppress(psutil.NoSuchProcess):
            process = await deployment.process(name)
            processes += [process, *(process.children() if name == "postgres" else ())]
    with paused(*processes):
        yield
