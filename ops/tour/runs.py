"""Follows a run from its command to the log, the read models and a subscriber."""

import time

from memind_orchestrator.client import Refusal
from memind_schemas import feeds
from memind_schemas.runs import StartRun
from ops.harness import Stack, repeat
from ops.tour.output import heading, say, show

RUNS = 2000


async def demonstrate(stack: Stack) -> None:
    async with stack.client() as client:
        heading("A run goes in over NATS, and comes out on the projection stream")
        async with client.subscribe(feeds.RUNS) as updates:
            run = await client.start_run(StartRun.observing("first-run", "page_data"))
            say(f"reply    {run.run_id}: {run.status}, committed at position {run.position}")
            update = await anext(updates)
            say(f"stream   {update.key}: {update.state.status}, revision {update.revision}")
        again = await client.start_run(StartRun.observing("first-run", "page_data"))
        say(f"repeat   created={again.created}, still position {again.position}")
        try:
            await client.start_run(StartRun.observing("first-run", "something_else"))
        except Refusal as refusal:
            say(f"changed  {refusal}")
        show(stack, "runs", "events", "first-run")

        heading(f"{RUNS} more, with the engine killed half-way")
        start = time.perf_counter()

        async def start_run(number: int) -> None:
            if number == RUNS // 2:
                stack.processes()["engine"].kill()
            await client.start_run(StartRun.observing(f"run-{number}", "bulk"))

        await repeat(RUNS, start_run, callers=32)
        say(f"all answered in {time.perf_counter() - start:.1f} s, the wait for a new engine included")
        stored, after = [], None
        while not stored or after:
            page = await client.list_runs(task_type="bulk", after=after, limit=1000)
            stored, after = stored + page.runs, page.next_cursor
        distinct = len({run.run_id for run in stored})
        say(f"the read model holds {len(stored)} of them, with {distinct} distinct ids")
        show(stack, "jobs", "list", "--limit", 3)
