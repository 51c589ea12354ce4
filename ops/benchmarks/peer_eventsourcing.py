"""The `eventsourcing` library reading its own log from PostgreSQL. It has no hashes to verify."""

import time
from urllib.parse import urlsplit

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

from ops.benchmarks.audit import LOG_EVENTS_PER_SECOND

PAGE = 4000


class Run(Aggregate):
    def __init__(self, request_id: str, task_type: str) -> None:
        self.request_id, self.task_type = request_id, task_type

    @event("Stepped")
    def step(self, node: str, status: str) -> None:
        self.node, self.status = node, status


async def read_log(database_url: str, seconds: float) -> list[tuple[str, float]]:
    url, count = urlsplit(database_url), int(seconds * LOG_EVENTS_PER_SECOND)
    parts = {"DBNAME": url.path[1:], "HOST": url.hostname, "PORT": str(url.port)}
    parts |= {"USER": url.username, "PASSWORD": url.password}
    env = {f"POSTGRES_{name}": value for name, value in parts.items()}
    app = Application(env={"PERSISTENCE_MODULE": "eventsourcing.postgres", **env})
    for start in range(0, count, PAGE):
        runs = [Run(f"q{start + number}", "page_data") for number in range(PAGE // 4)]
        for run in runs:
            for node in ("block_job", "build_plan", "finalize_run"):
                run.step(node, "succeeded")
        app.save(*runs)

    def rate(each) -> float:
        began, read = time.perf_counter(), 0
        while page := app.recorder.select_notifications(read + 1, PAGE):
            if each:
                list(map(each, page))
            read = page[-1].id
        return read / (time.perf_counter() - began)

    rate(None)  # warm the cache, since ours is warm too
    rates = [
        ("eventsourcing: read events", rate(app.mapper.to_domain_event)),
        ("eventsourcing: fetch rows, undecoded", rate(None)),
    ]
    app.close()
    return rates
