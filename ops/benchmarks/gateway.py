"""What the model gateway adds to a call: one sandboxed program calls one model, directly and through it."""

import asyncio
import json
import multiprocessing
import os
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

from aiohttp import web

from memind_orchestrator.worker.adapter_runner import AdapterRunner
from memind_orchestrator.worker.assignment import Assignment
from memind_orchestrator.worker.config import load_config
from memind_orchestrator.worker.lease_deadline import LeaseDeadline
from ops.benchmarks.bench import ROUNDS, Bench, report

CLIENT = Path(__file__).with_name("gateway_client.py")
STREAM_CHUNKS = 20
STREAM_SECONDS = 0.02
"""The pause after a stream's first chunk. A gateway that buffered would add it to the time to that chunk."""
CASES = {
    "2 kB request": (2000, False),
    "400 kB request": (400_000, False),
    "2 kB request, streamed": (2000, True),
}


def serve_model(listener: socket.socket) -> None:
    usage = {"prompt_tokens": 500, "completion_tokens": 20}

    async def complete(request: web.Request) -> web.StreamResponse:
        if not (await request.json())["stream"]:
            choice = {"message": {"content": "word " * STREAM_CHUNKS}, "finish_reason": "stop"}
            return web.json_response({"choices": [choice], "usage": usage})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        words = [{"choices": [{"delta": {"content": "word "}}]}] * STREAM_CHUNKS
        for number, chunk in enumerate([*words, {"choices": [{"finish_reason": "stop"}], "usage": usage}]):
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
            if number == 0:
                await asyncio.sleep(STREAM_SECONDS)
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, sock=listener, print=None, access_log=None)


async def time_calls(folder: Path, port: int, arguments: list[object], *, gateway: bool) -> list[list[float]]:
    """For each call, the milliseconds to its first chunk and to its end."""
    argv = [sys.executable, "-I", "-S", "-c", CLIENT.read_text(), json.dumps(arguments)]
    (folder / "site").mkdir(exist_ok=True)
    (folder / "worker.toml").write_text(f"""
        root = "."
        workspaces.site = "site"
        copies.dir = "copies"
        [adapters.command]
        enabled = true
        argv = {json.dumps(argv)}
        model = "openai/gpt-4o"
        base_url = "http://127.0.0.1:{port}/v1"
        api_key_env = "BENCH_MODEL_KEY"
        gateway = {json.dumps(gateway)}
        network = {json.dumps(not gateway)}
    """)
    assignment = Assignment(
        job_id="bench",
        attempt=1,
        executor="command",
        workspace="site",
        instruction="",
        cancel_grace=1,
        progress=lambda _: None,
        stop=asyncio.Event(),
        lease_deadline=LeaseDeadline(time.monotonic() + 3600),
    )
    async with AdapterRunner(load_config(folder / "worker.toml")) as runner:
        result, _, _ = await runner.run(assignment, lambda _: asyncio.sleep(0, True))
    log = next(artifact.content for artifact in result.artifacts if artifact.name == "log")
    assert result.outcome == "succeeded", log
    return json.loads(log)


def row(name: str, direct: list[float], relayed: list[float]) -> list[str]:
    before, after = statistics.median(direct), statistics.median(relayed)
    tails = (statistics.quantiles(times, n=100, method="inclusive")[-1] for times in (direct, relayed))
    return [name, *(f"{figure:.2f}" for figure in (before, after, after - before, *tails))]


async def suite(bench: Bench) -> None:
    os.environ["BENCH_MODEL_KEY"] = "the-benchmark-model-key"
    rows = []
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as scratch:
        model = multiprocessing.get_context("spawn").Process(target=serve_model, args=[listener], daemon=True)
        model.start()
        try:
            port = listener.getsockname()[1]
            await time_calls(Path(scratch), port, [0.1, 2000, False], gateway=False)  # until the model is up
            for name, (size, stream) in CASES.items():
                direct, relayed = [], []
                for _ in range(ROUNDS):
                    arguments = [bench.seconds / ROUNDS / 2, size, stream]
                    direct += await time_calls(Path(scratch), port, arguments, gateway=False)
                    relayed += await time_calls(Path(scratch), port, arguments, gateway=True)
                for index, until in [(0, "first chunk"), (1, "whole reply")][0 if stream else 1 :]:
                    times = ([call[index] for call in calls] for calls in (direct, relayed))
                    rows.append(row(f"{name}: {until}", *times))
        finally:
            model.terminate()
            model.join()
    headers = ["", "direct p50 ms", "gateway p50 ms", "added ms", "direct p99 ms", "gateway p99 ms"]
    report("Model calls through the gateway", headers, rows)
