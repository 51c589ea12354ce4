"""How long callers wait when the engine or a projector is lost, and a standby is running."""

import asyncio
import signal
import time

import psutil

from memind_orchestrator.client import Client
from ops.benchmarks.bench import ROUNDS, Bench, report
from ops.benchmarks.runs import shadow_run
from ops.harness import extra_process, new_id, paused


async def _start_and_read(client: Client) -> None:
    await shadow_run(client, run_id := new_id())
    await client.get_run(run_id)


async def _pause_seconds(bench: Bench, client: Client, service: str, fault: signal.Signals) -> float:
    """The time from signalling the leader until a run has been started and read back."""
    stack = bench.stack
    supervisor, leader = psutil.Process(stack.up.pid), stack.processes()[service]
    with extra_process(stack, *service.split()) as standby:
        for _ in range(100):  # while the standby starts
            await _start_and_read(client)
            await asyncio.sleep(0.02)
        with paused(supervisor):  # or `up` would restart the leader
            try:
                leader.send_signal(fault)
                signalled = time.perf_counter()
                await _start_and_read(client)
                pause = time.perf_counter() - signalled
            finally:
                leader.kill()
        standby.terminate()
        await asyncio.to_thread(standby.wait)
    await _start_and_read(client)
    return pause


async def suite(bench: Bench) -> None:
    rows = []
    for service in ("engine", "projector runs"):
        for fault in (signal.SIGKILL, signal.SIGSTOP):
            for path in ("NATS", "HTTP"):
                async with bench.stack.client(nats=path == "NATS", timeout=60) as client:
                    pauses = [await _pause_seconds(bench, client, service, fault) for _ in range(ROUNDS)]
                rows.append([service, fault.name, path, f"{min(pauses):.1f}", f"{max(pauses):.1f}"])
    report("A takeover, as a caller sees it", ["of", "after", "over", "shortest, s", "longest, s"], rows)
