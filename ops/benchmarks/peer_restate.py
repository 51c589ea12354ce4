"""Restate: its official server, and a workflow of three journaled steps on its Python SDK."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import aiohttp
import restate

from ops.benchmarks.load import Result, measure

HOST = "127.0.0.1"
PARTITIONS = 2
"""Faster on two cores than 1 or 4, and much faster than its default of 24."""

workflow = restate.Workflow("Shadow")


async def _step() -> str:
    return "done"


@workflow.main()
async def run(context: restate.WorkflowContext) -> str:
    for node in ("validate_run", "build_plan", "finalize_run"):
        await context.run_typed(node, _step)
    return "succeeded"


app = restate.app([workflow])


@contextmanager
def _running(*argv: object, **environment: str) -> Iterator[None]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, argv)), env=os.environ | environment, **quiet) as process:
        try:
            yield
        finally:
            process.terminate()


async def shadow_runs(database_url: str, seconds: float) -> list[Result]:
    """Restate has its own store, so `database_url` is unused."""
    with ExitStack() as held:
        node, ingress, admin, service = (
            held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(4)
        )
    (server,) = Path(__file__).parent.glob("node_modules/@restatedev/restate-server-*/bin/restate-server")
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as data,
        _running(
            *(server, "--bind-ip", HOST, "--advertised-host", HOST, "--bind-port", node, "--base-dir", data),
            *("--default-num-partitions", PARTITIONS, "--log-filter", "error"),
            RESTATE_DISABLE_TELEMETRY="true",
            RESTATE_INGRESS__BIND_PORT=str(ingress),
            RESTATE_ADMIN__BIND_PORT=str(admin),
        ),
        _running(
            *(sys.executable, "-m", "granian", "--interface", "asgi", "--http", 2, "--loop", "uvloop"),
            *("--host", HOST, "--port", service, f"{__name__}:app"),
        ),
    ):
        async with aiohttp.ClientSession(raise_for_status=True) as http:

            async def call(run_id: str) -> None:
                url = f"http://{HOST}:{ingress}/Shadow/{run_id}/run"
                async with http.post(url, skip_auto_headers=["Content-Type"]) as reply:
                    assert await reply.json() == "succeeded"

            async with asyncio.timeout(60):
                while True:
                    with suppress(aiohttp.ClientError):
                        await http.post(
                            f"http://{HOST}:{admin}/deployments", json={"uri": f"http://{HOST}:{service}"}
                        )
                        await call("first")
                        break
                    await asyncio.sleep(0.1)
            return [await measure("Restate", call, seconds)]
