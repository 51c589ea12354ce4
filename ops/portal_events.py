"""Builds Portal's events as JSON and delivers them in bulk, for the tests and the benchmarks."""

import asyncio
import time
import uuid
from collections.abc import Iterable
from itertools import islice

from memind_orchestrator.broker import connection, streams
from memind_schemas.codec import encode
from memind_schemas.subjects import INGEST_STREAM, INGEST_SUBJECT
from ops.harness import Stack

_CHUNK = 2000


def ago(seconds: float = 0) -> int:
    """The time `seconds` ago, in epoch milliseconds."""
    return int((time.time() - seconds) * 1000)


def report(kind: str, run_id: str | None, at: int | None, data: dict) -> dict:
    event = {"version": "orchestrator-event-v1", "eventId": uuid.uuid4().hex, "type": kind}
    given = {name: value for name, value in data.items() if value is not None}
    return event | {"timestamp": at or ago(), "data": given} | ({"runId": run_id} if run_id else {})


def sample(run_id: str, outcome: str = "completed", at: int | None = None, **data: object) -> dict:
    return report(f"workflow_shadow_{outcome}", run_id, at, {"taskType": "page_data", "latencyMs": 12} | data)


def native(run_id: str, status: str = "succeeded", at: int | None = None) -> dict:
    return report("native_run_finished", run_id, at, {"status": status})


def decision(run_id: str, at: int | None = None, **data: object) -> dict:
    defaults = {
        "taskType": "page_data",
        "mode": "shadow",
        "engine": "native",
        "candidateEngine": "native",
        "reason": "canary_not_selected",
        "dryRun": True,
        "handoffAllowed": False,
        "configVersion": 1,
    }
    return report("workflow_execution_planned", run_id, at, defaults | data)


def wiring(portal_id: str, enabled: bool = True, at: int | None = None) -> dict:
    return report("portal_wiring_reported", None, at, {"portalId": portal_id, "shadowWiringEnabled": enabled})


async def deliver(stack: Stack, events: Iterable[dict]) -> None:
    """Publishes to JetStream as Portal, and returns once the engine has committed every one."""
    nats = await connection.connect(stack.setting("nats_url"), "service", stack.setting("service_token"))
    try:
        messages = ((INGEST_SUBJECT, encode(event)) for event in events)
        while chunk := list(islice(messages, _CHUNK)):
            await streams.publish(nats, chunk)
        async with asyncio.timeout(120):
            while (await nats.jetstream().stream_info(INGEST_STREAM)).state.messages:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
    finally:
        await nats.close()
