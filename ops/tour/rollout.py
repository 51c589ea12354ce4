"""A rollout widens, the agent goes bad, the guard stops it, and Native carries on. A script plays the agent."""

import asyncio
from collections import Counter
from collections.abc import Callable
from itertools import count
from pathlib import Path

from memind_orchestrator.client import Client
from memind_orchestrator.portal import PortalKit, Task, Work
from memind_schemas.rollout import RolloutSnapshot
from ops.harness import Stack
from ops.tour.output import heading, say, show
from ops.tour.shadow import wired_kit
from ops.tour.sites import can_run_agents

_SHOPS = 8
_TASKS_AT_ONCE = 16
_GOOD_AGENT = 'cat "$MEMIND_JOB_INSTRUCTION_FILE" >> index.html'
_BAD_AGENT = "echo the provider has retired this model; exit 1"
_WORKER = """
root = "sites"
concurrency = 4
workspaces."shop-*" = "shop-*"

[adapters.command]
enabled = true
argv = ["sh", "-c", '{agent}']
"""


async def demonstrate(stack: Stack) -> None:
    heading("Rollout: the canary widens by itself, once its handoffs are no worse than Native")
    if not can_run_agents():
        return
    config = stack.data_dir.with_name("rollout") / "worker.toml"
    for number in range(_SHOPS):
        (config.with_name("sites") / f"shop-{number}").mkdir(parents=True)

    async with stack.client() as client, wired_kit(stack, handoff_enabled=1) as kit:
        portal = _Portal(kit, client)
        async with stack.worker(_with_agent(config, _GOOD_AGENT)):
            show(stack, "rollout", "start", "--steps", "25,50,100", "--min-step", "1s")
            await portal.serve_until(lambda rollout: rollout.percent == 50)
        show(stack, "rollout", "status")

        heading("The agent's provider changes, and every handoff fails: the guard stops it")
        async with stack.worker(_with_agent(config, _BAD_AGENT)):
            await portal.serve_until(lambda rollout: rollout.state == "paused")
            show(stack, "canary", expect=1)
            show(stack, "rollout", "status")

            heading("Native carries on, and the agent gets no more work")
            portal.report(await portal.serve())
    show(stack, "rollout", "history")
    show(stack, "rollout", "abort", "--reason", "waiting for the provider")


def _with_agent(config: Path, agent: str) -> Path:
    config.write_text(_WORKER.format(agent=agent))
    return config


class _Portal:
    """Each task comes from another user. Native always succeeds."""

    def __init__(self, kit: PortalKit, client: Client) -> None:
        self._kit, self._client, self._numbers = kit, client, count()

    async def serve_until(self, condition: Callable[[RolloutSnapshot], bool]) -> None:
        endings: Counter[str] = Counter()
        async with asyncio.timeout(120):
            while not condition((await self._client.rollout_status()).rollout):
                endings += await self.serve()
        self.report(endings)

    async def serve(self) -> Counter[str]:
        return Counter(
            await asyncio.gather(*(self._task(next(self._numbers)) for _ in range(_TASKS_AT_ONCE)))
        )

    def report(self, endings: Counter[str]) -> None:
        for ending, total in endings.most_common():
            say(f"{total:>4} {ending}")

    async def _task(self, number: int) -> str:
        task = Task(f"shop-task-{number}", "page_data", f"customer-{number}", f"session-{number}")
        work = Work(
            instruction=f"<p>Offer {number}</p>\n",
            executor="command",
            workspace=f"shop-{number % _SHOPS}",
            tenant_id="t1",
            authorized=True,
        )
        handoff = await self._kit.hand_off(task, work)
        if handoff.engine == "orchestrator":
            return f"{handoff.run.status} on the orchestrator"
        self._kit.finished(task, "succeeded")
        return f"succeeded on Native ({handoff.cause or handoff.decision.reason})"
