"""A minimal Portal. It runs tasks itself, and reports them to the orchestrator through the kit.

memind-orchestrator routing set --mode shadow
export MEMIND_ORCHESTRATOR_SHADOW_OBSERVATION_ENABLED=1
export MEMIND_ORCHESTRATOR_SESSION_SECRET=$(openssl rand -hex 32)
python portal.py 120
memind-orchestrator readiness
"""

import asyncio
import sys
import uuid
from collections import Counter

from memind_orchestrator.portal import Check, PortalKit, Task


async def run_natively() -> list[Check]:
    """A real Portal runs its agent here, and validates the result."""
    await asyncio.sleep(0.02)
    return [Check("schema", "passed")]


async def serve(kit: PortalKit, user_id: str, session_id: str) -> str:
    task = Task(str(uuid.uuid4()), "page_data", user_id=user_id, session_id=session_id)
    decision = kit.observe(task)
    clearance = await kit.validate_page_data(task, await run_natively(), page_count=1)
    status = "succeeded" if clearance else "failed"
    kit.finished(task, status)
    return f"{status} on {decision.engine} ({decision.reason})"


async def main(runs: int) -> None:
    async with PortalKit() as kit:
        endings = Counter([await serve(kit, f"user-{n % 20}", f"session-{n % 40}") for n in range(runs)])
    for ending, count in endings.most_common():
        print(count, ending)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 120))
