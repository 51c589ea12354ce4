"""Shadow evidence makes the verdict `manual_canary_review`, and one skipped observation revokes it."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from unittest import mock

from memind_orchestrator.client import Client
from memind_orchestrator.portal import PortalKit, Task
from memind_schemas.metrics import ShadowMetrics
from ops.harness import Stack, clean_environment
from ops.tour.output import heading, say, show

RUNS = 120
KIT_CAPACITY = 2 + 100
"""The kit runs 2 observations at once, and queues 100 more."""


async def demonstrate(stack: Stack) -> None:
    heading("Shadow mode is saved, but no Portal is wired: not ready")
    show(stack, "routing", "set", "--mode", "shadow", "--percent", 10)
    show(stack, "readiness", expect=1)

    async with wired_kit(stack) as kit, stack.client() as client:
        heading(f"A Portal with the kit runs {RUNS} tasks itself, and has each observed")
        for first in range(0, RUNS, 20):
            run_natively(kit, range(first, first + 20))
            await recorded(client, first + 20)
        await until_ready(client)
        show(stack, "routing")
        show(stack, "readiness")

        heading(f"{KIT_CAPACITY + 1} tasks in one instant: one observation is skipped, and readiness is gone")
        run_natively(kit, range(RUNS, RUNS + KIT_CAPACITY + 1))
        metrics = await recorded(client, RUNS + KIT_CAPACITY + 1)
        say(
            f"{metrics.completed} completed, {metrics.skipped} skipped, and Native ran all {metrics.native.succeeded}"
        )
        show(stack, "readiness", expect=1)


@asynccontextmanager
async def wired_kit(stack: Stack, **settings: object) -> AsyncIterator[PortalKit]:
    """The kit of a Portal that observes its runs, once it has read routing."""
    wiring = {
        "shadow_observation_enabled": 1,
        "session_secret": secrets.token_hex(),
        "portal_id": "demo-portal",
        "portal_state_dir": stack.data_dir.with_name("portal"),
    }
    with mock.patch.dict(os.environ, clean_environment(**wiring, **settings) | stack.env):
        kit = PortalKit()
    async with kit:
        async with asyncio.timeout(60):
            while kit.routing_version is None:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        yield kit


def run_natively(kit: PortalKit, numbers: range) -> None:
    for number in numbers:
        task = Task(f"portal-run-{number}", "page_data", f"user-{number % 30}", f"session-{number % 40}")
        kit.observe(task)
        kit.finished(task, "succeeded")


async def recorded(client: Client, runs: int) -> ShadowMetrics:
    async with asyncio.timeout(60):
        while (metrics := await client.shadow_metrics()).native.succeeded < runs:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return metrics


async def until_ready(client: Client) -> None:
    async with asyncio.timeout(60):
        while not (await client.canary_readiness()).ready:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
