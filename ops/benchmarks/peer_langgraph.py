"""LangGraph with its PostgreSQL checkpointer, doing what an observe-only run and a plan do."""

import operator
from typing import Annotated, TypedDict

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, StateGraph
from psycopg.types.json import Jsonb
from psycopg_pool import AsyncConnectionPool

from ops.benchmarks.fork_graph import CALLS, STAGES
from ops.benchmarks.load import BUSY_CALLERS, Figures, Result, drive, measure

_TABLES = """
create table if not exists preview_jobs (job_id text primary key, snapshot jsonb);
create table if not exists preview_events (job_id text, seq int, event jsonb, primary key (job_id, seq))
"""
_BLOCK_JOB = """
with created as (insert into preview_jobs values (%s, %s) on conflict do nothing returning job_id, snapshot)
insert into preview_events select job_id, 1, snapshot from created
"""


class Run(TypedDict, total=False):
    run_id: str
    job_id: str
    status: str


async def shadow_runs(database_url: str, seconds: float) -> list[Result]:
    async with AsyncConnectionPool(database_url, min_size=8, open=False, kwargs={"autocommit": True}) as pool:
        checkpointer = AsyncPostgresSaver(pool)
        await checkpointer.setup()
        async with pool.connection() as db:
            await db.execute(_TABLES)

        async def validate_run(run: Run) -> Run:
            return {"status": "waiting"}

        async def build_plan(run: Run) -> Run:
            job_id = run["run_id"] + ":executor-preview"
            async with pool.connection() as db:
                await db.execute(_BLOCK_JOB, (job_id, Jsonb({"status": "blocked"})), prepare=True)
            return {"job_id": job_id}

        async def finalize_run(run: Run) -> Run:
            return {"status": "succeeded"}

        nodes = StateGraph(Run).add_sequence([validate_run, build_plan, finalize_run])
        graph = nodes.add_edge(START, "validate_run").compile(checkpointer)

        def call_with(durability: str):
            async def call(run_id: str) -> None:
                thread = {"configurable": {"thread_id": run_id}}
                run = await graph.ainvoke({"run_id": run_id}, thread, durability=durability)
                assert run["status"] == "succeeded"

            return call

        return [
            await measure("LangGraph, checkpoint at exit", call_with("exit"), seconds),
            await measure("LangGraph, checkpoint each step", call_with("async"), seconds),
        ]


class Calls(TypedDict):
    results: Annotated[list[str], operator.add]


async def forked_graphs(database_url: str, seconds: float) -> list[tuple[str, Figures]]:
    async def noop(state: Calls) -> Calls:
        return {"results": ["done"]}

    nodes, before = StateGraph(Calls), START
    for fork, arms in STAGES:
        nodes.add_node(fork, noop).add_edge(before, fork)
        for arm in arms:
            nodes.add_node(arm, noop).add_edge(fork, arm)
        before = arms

    async with AsyncConnectionPool(database_url, min_size=8, open=False, kwargs={"autocommit": True}) as pool:
        checkpointer = AsyncPostgresSaver(pool)
        await checkpointer.setup()
        graph = nodes.compile(checkpointer)

        async def call(run_id: str) -> None:
            thread = {"configurable": {"thread_id": run_id}}
            assert len((await graph.ainvoke({"results": []}, thread, durability="async"))["results"]) == CALLS

        await drive(call, 8, 1)
        return [("LangGraph in process, checkpoint each step", await drive(call, BUSY_CALLERS, seconds))]
