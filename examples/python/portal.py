"""A minimal Portal. It runs tasks itself, and reports them to the orchestrator through the kit.

docs/tutorials/shadow.md shows how to run it.
With MEMIND_ORCHESTRATOR_HANDOFF_ENABLED=1, the tasks that routing selects go to an agent (docs/rollout.md).
"""

import asyncio
import sys
import uuid
from collections import Counter

from memind_orchestrator.portal import Check, Handoff, HandoffInDoubt, PortalKit, Task, Work

WORK = Work(
    instruction="Fix the title", executor="aider", workspace="site-a", tenant_id="t1", authorized=True
)


async def run_natively() -> list[Check]:
    """A real Portal runs its agent here, and validates the result."""
    await asyncio.sleep(0.02)
    return [Check("schema", "passed")]


async def hand_off(kit: PortalKit, task: Task) -> Handoff | None:
    """A real Portal first notes the handoff in its database, so that it can `settle` it after a crash."""
    answer = kit.hand_off(task, WORK)
    while True:
        try:
            return await answer
        except HandoffInDoubt as doubt:
            if doubt.run_deleted:
                return None  # its outcome is gone, and Native must not run it
            await asyncio.sleep(1)
            answer = kit.settle(task)


async def serve(kit: PortalKit, user_id: str, session_id: str) -> str:
    task = Task(str(uuid.uuid4()), "page_data", user_id=user_id, session_id=session_id)
    handoff = await hand_off(kit, task)  # a Portal that only shadows calls `kit.observe(task)`
    if handoff is None:
        return "deleted before it was settled"
    if handoff.engine == "orchestrator":
        return f"{handoff.run.status} on orchestrator ({handoff.decision.reason})"
    # The task was not offered, or its run ended with `nativeMayRun`.
    clearance = await kit.validate_page_data(task, await run_natively(), page_count=1)
    status = "succeeded" if clearance else "failed"
    kit.finished(task, status)
    return f"{status} on native ({handoff.cause or handoff.decision.reason})"


async def main(runs: int) -> None:
    async with PortalKit() as kit:
        endings = Counter([await serve(kit, f"user-{n % 20}", f"session-{n % 40}") for n in range(runs)])
    for ending, count in endings.most_common():
        print(count, ending)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 120))
