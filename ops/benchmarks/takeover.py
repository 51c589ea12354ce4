"""How long callers wait when the engine or a projector is lost, and a standby is running."""

import asyncio
import signal
import subprocess
import time

import psutil

from memind_orchestrator.client import Client
from ops.benchmarks.bench import ROUNDS, Bench, report
from ops.benchmarks.runs import shadow_run
from ops.harness import new_id


async def _start_and_read(client: Client) -> None:
    await shadow_run(client, run_id := new_id())
    await client.get_run(run_id)


async def _pause_seconds(bench: Bench, client: Client, service: str, harm: signal.Signals) -> float:
    """From the blow until a run has been started and read back. `up` is held still, so it restarts nothing."""
    stack = bench.stack
    supervisor, leader = psutil.Process(stack.up.pid), stack.processes()[service]
    argv = [stack.command, *service.split()]
    standby = await asyncio.create_subprocess_exec(
        *argv, env=dict(stack.environment), stderr=subprocess.DEVNULL
    )
    for _ in range(100):  # while the standby starts
        await _start_and_read(client)
        await asyncio.sleep(0.02)
    supervisor.suspend()
    try:
        leader.send_signal(harm)
        struck = time.perf_counter()
        await _start_and_read(client)
        return time.perf_counter() - struck
    finally:
        leader.kill()
        supervisor.resume()
        standby.terminate()
        await standby.wait()
        await _start_and_read(client)


async def suite(bench: Bench) -> None:
    rows = []
    for service in ("engine", "projector runs"):
        for harm in (signal.SIGKILL, signal.SIGSTOP):
            for path in ("NATS", "HTTP"):
                async with bench.stack.client(nats=path == "NATS", timeout=60) as client:
                    pauses = [await _pause_seconds(bench, client, service, harm) for _ in range(ROUNDS)]
                rows.append([service, harm.name, path, f"{min(pauses):.1f}", f"{max(pauses):.1f}"])
    report("A takeover, as a caller sees it", ["of", "after", "over", "shortest, s", "longest, s"], rows)
