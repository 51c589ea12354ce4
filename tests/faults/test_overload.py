"""Floods the engine with ten times the commands that it can serve, without waiting for the answers."""

import asyncio
import json
import socket
import threading
import time
from collections import Counter
from itertools import count, islice
from urllib.parse import urlsplit

from tests.integration.worker.worker_fixture import WorkerFixture
from tests.support import active, database_of, new_id, observing, run_json

SETTINGS = {"lease_ms": 5000}
PER_SECOND = 100_000
SECONDS = 12
"""Longer than two leases."""


def flood(stack, seconds):
    """Returns counts of the requests and of `overloaded` replies. It uses a raw socket, as no client is fast enough."""
    body = json.dumps(run_json(runId="#" * 12)).encode()
    request = b"PUB memind.cmd.run.start flood.%%d %d\r\n%s\r\n" % (
        len(body),
        body.replace(b"#" * 12, b"%012d"),
    )
    login = {"user": "service", "pass": stack.setting("service_token"), "verbose": False}
    url, counts, numbers = urlsplit(stack.setting("nats_url")), Counter(), count()

    def listen():
        while data := broker.recv(2**20):
            counts["overloaded"] += data.count(b'"overloaded"')

    with socket.create_connection((url.hostname, url.port)) as broker:
        broker.sendall(b"CONNECT %s\r\nSUB flood.* 1\r\n" % json.dumps(login).encode())
        (listener := threading.Thread(target=listen)).start()
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            time.sleep(max(0, counts["sent"] / PER_SECOND - elapsed))
            broker.sendall(b"".join(request % (n, n) for n in islice(numbers, 1000)) + b"PONG\r\n")
            counts["sent"] += 1000
        broker.shutdown(socket.SHUT_WR)
        listener.join()
    return counts


async def test_callers_are_refused_memory_is_bounded_and_jobs_keep_their_leases(open_stack, tmp_path):
    stack, worker_fixture = open_stack, WorkerFixture(tmp_path, alias=new_id())
    worker_fixture.shell_config("touch started; until [ -e finish ]; do sleep 0.2; done")
    engine = stack.processes()["engine"]
    async with (
        stack.worker(worker_fixture.file),
        stack.client(timeout=60) as client,
        database_of(stack) as db,
    ):
        run = await client.start_run(active(executor="command", workspace=worker_fixture.alias))
        started = await worker_fixture.appeared("started")
        before = peak = engine.memory_info().rss
        flooding = asyncio.create_task(asyncio.to_thread(flood, stack, SECONDS))
        while not (await asyncio.wait([flooding], timeout=0.1))[0]:
            peak = max(peak, engine.memory_info().rss)
        served = await db.fetchval(
            "select count(*) from memind_orchestrator.events where type = 'workflow_run_finalized'"
        )
        started.with_name("finish").touch()
        run = await client.wait_for_run(run.run_id, timeout=60)
        assert (await client.start_run(observing())).status == "succeeded"
    counts = flooding.result()
    print(f"{dict(counts)}, {served} served; the engine grew from {before >> 20} to {peak >> 20} MiB")
    assert (run.status, run.reason) == ("succeeded", None)
    assert counts["sent"] >= 10 * served > 0
    assert counts["overloaded"] > 0
    assert peak - before < 100 * 2**20
    assert stack.log_file.read_text().count("engine_leading") == 1
