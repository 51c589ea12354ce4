"""DBOS in the caller's process: a workflow of three durable steps, and a queued workflow of one step."""

from collections.abc import Iterator
from contextlib import contextmanager

from dbos import DBOS, SetWorkflowID

from ops.benchmarks.load import Result, measure

POLLING_SECONDS = 0.002
"""How often DBOS polls its queue; results are polled half as often. Up to 0.1 s, only latency changes."""


@DBOS.step()
async def step(node: str) -> str:
    return node


@DBOS.workflow()
async def three_steps() -> list[str]:
    return [await step(node) for node in ("validate_run", "build_plan", "finalize_run")]


@DBOS.workflow()
async def one_step() -> str:
    return await step("execute")


@contextmanager
def _launched(database_url: str) -> Iterator[None]:
    DBOS(config={"name": "bench", "system_database_url": database_url, "log_level": "ERROR"})
    DBOS.launch()
    try:
        yield
    finally:
        DBOS.destroy()


async def shadow_runs(database_url: str, seconds: float) -> list[Result]:
    async def call(run_id: str) -> None:
        with SetWorkflowID(run_id):
            assert len(await three_steps()) == 3

    with _launched(database_url):
        return [await measure("DBOS", call, seconds)]


async def queued_jobs(database_url: str, seconds: float) -> list[Result]:
    with _launched(database_url):
        queue = await DBOS.register_queue_async("jobs", polling_interval_sec=POLLING_SECONDS)

        async def call(run_id: str) -> None:
            with SetWorkflowID(run_id):
                handle = await queue.enqueue_async(one_step)
            assert await handle.get_result(polling_interval_sec=2 * POLLING_SECONDS) == "execute"

        return [await measure("DBOS queue", call, seconds)]
