"""Durable three-node runs, ours and the peers'."""

from memind_schemas.runs import StartRun
from ops.benchmarks.bench import Bench, compare
from ops.benchmarks.load import Result, measure


async def ours(bench: Bench, name: str, *, nats: bool) -> Result:
    async with bench.stack.client(nats=nats) as client:

        async def call(run_id: str) -> None:
            run = await client.start_run(StartRun.observing(run_id, "page_data"))
            assert (run.created, run.status) == (True, "succeeded")

        return await measure(name, call, bench.seconds, bench.caught_up)


async def suite(bench: Bench) -> None:
    peers = [*await bench.peer("langgraph", "shadow_runs"), *await bench.peer("dbos", "shadow_runs")]
    results = [
        await ours(bench, "Memind over NATS", nats=True),
        await ours(bench, "Memind over HTTP", nats=False),
    ]
    compare("Shadow runs", "runs", results, peers)
