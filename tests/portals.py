"""Support for tests of the Portal kit: kits, tasks, queries for Portal's events, a worker and a lossy TCP proxy."""

import asyncio
import json
import os
from collections import Counter
from contextlib import asynccontextmanager, suppress
from unittest import mock

from yarl import URL

from memind_orchestrator.portal import PortalKit, Task
from memind_schemas import commands
from memind_schemas.routing import SetRouting
from memind_schemas.workers import ClaimJobs, CommitJob, CompleteJob, ReportApplied, StartJob
from ops.harness import clean_environment
from tests.support import database_of, eventually, new_id

SECRET = "known-to-portal-alone"


def kit_with(*, arguments=None, **settings):
    settings = {"shadow_observation_enabled": 1, "session_secret": SECRET} | settings
    with mock.patch.dict(os.environ, clean_environment(**settings), clear=True):
        return PortalKit(**arguments or {})


def kit_for(stack, **settings):
    """A kit that is connected to `stack`. With `nats_url=""` it uses HTTP only."""
    settings = {"portal_state_dir": stack.data_dir.with_name(f"portal-{new_id()}")} | settings
    return kit_with(**{name: stack.setting(name) for name in ("url", "nats_url", "service_token")} | settings)


def task(**fields):
    return Task(
        **{"run_id": new_id(), "task_type": "page_data", "user_id": "u1", "session_id": "s1"} | fields
    )


def event_json(**changes):
    return {
        "version": "orchestrator-event-v1",
        "eventId": new_id(),
        "runId": new_id(),
        "type": "workflow_shadow_completed",
        "timestamp": "2027-01-01T10:00:00Z",
        "data": {"latencyMs": 12, "taskType": "page_data"},
    } | changes


async def set_routing_mode(stack, mode, **fields):
    async with stack.client("admin") as admin:
        return await admin.set_routing(SetRouting((await admin.get_routing()).version, mode, **fields))


async def logged_bodies(stack, event_type):
    async with database_of(stack) as db:
        query = "select body from memind_orchestrator.events where type = $1 order by position"
        return [json.loads(row["body"]) for row in await db.fetch(query, event_type)]


async def portal_events_in_log(stack, of=None):
    """All of Portal's events in the log, or only those of the task `of`."""
    events = [body["event"] for body in await logged_bodies(stack, "portal_event_recorded")]
    return [event for event in events if of is None or event.get("runId") == of.run_id]


async def event_data_by_type(stack, of):
    return {event["type"]: event["data"] for event in await portal_events_in_log(stack, of)}


async def wait_for_events(stack, run, *types):
    """Wait until the run has events of exactly these types, and return their data in that order."""

    async def all_arrived():
        so_far = await event_data_by_type(stack, run)
        return so_far if so_far.keys() >= set(types) else None

    events = await eventually(all_arrived)
    assert events.keys() == set(types)
    return [events[each] for each in types]


async def events_sent_by(stack, portal_id):
    """The events of a Portal's processes. `omitted` gives the serials of the unchanged reports before each."""
    bodies = await logged_bodies(stack, "portal_event_recorded")
    events = [body["event"] | {"omitted": body.get("omitted", (1, 0))} for body in bodies]
    boots = {event["bootId"] for event in events if event["data"].get("portalId") == portal_id}
    return [event for event in events if event.get("bootId") in boots]


def count_gaps(events):
    serials = {event["serial"] for event in events}
    serials.update(*(range(event["omitted"][0], event["omitted"][1] + 1) for event in events))
    return max(serials, default=0) - len(serials)


def count_by_type(events):
    return Counter(event["type"].removeprefix("workflow_") for event in events)


class FakeWorker:
    """Sends a worker's commands, but runs no agent."""

    def __init__(self, client):
        self._client = client

    async def claim(self, wait_ms=0):
        request = ClaimJobs("w1", new_id(), ("aider",), wait_ms=wait_ms)
        return (await self._client.send(commands.COMMANDS["worker.claim"], request)).jobs

    async def start(self, **declared):
        [self.job] = await eventually(lambda: self.claim(1000))
        await self._client.send(
            commands.COMMANDS["worker.start"], StartJob(self.job.job_id, self.job.lease_token, **declared)
        )
        return self.job.request

    async def complete(self, outcome, **details):
        request = CompleteJob(self.job.job_id, self.job.lease_token, outcome, **details)
        await self._client.send(commands.COMMANDS["worker.complete"], request)

    async def commit_and_apply(self, complete=True, report=None):
        job = self.job
        await self._client.send(
            commands.COMMANDS["worker.commit"], CommitJob(job.job_id, job.lease_token, report=report)
        )
        await self._client.send(
            commands.COMMANDS["worker.applied"], ReportApplied("w1", job.job_id, job.attempt, complete)
        )


class Proxy:
    """A TCP proxy to one of the stack's loopback servers. It records what clients send in `sent`.

    To inject a fault, call `cut`, or set `loses_request` or `loses_answer_to` to a predicate on the
    request's bytes. When it is true, the proxy closes the connection instead of forwarding.
    """

    def __init__(self, target):
        self._target = URL(target)
        self._writers = set()
        self._connections = set()
        self.sent = bytearray()
        self.down = False
        self.loses_request = lambda request: False
        self.loses_answer_to = lambda request: False

    def cut(self):
        self.down = True
        for writer in self._writers:
            writer.close()

    @asynccontextmanager
    async def serving(self):
        async with await asyncio.start_server(self._relay, "127.0.0.1", 0) as server:
            self.url = str(self._target.with_port(server.sockets[0].getsockname()[1]))
            try:
                yield self
            finally:
                self.cut()
                await asyncio.gather(*self._connections)

    async def _relay(self, from_client, to_client):
        if self.down:
            return to_client.close()
        self._connections.add(asyncio.current_task())
        try:
            from_server, to_server = await asyncio.open_connection(self._target.host, self._target.port)
        except OSError:
            return to_client.close()
        self._writers |= {to_client, to_server}
        request = bytearray()

        async def pump(reader, writer, passes):
            with suppress(OSError):
                while not self.down and (data := await reader.read(2**16)) and passes(data):
                    writer.write(data)
            to_client.close()
            to_server.close()

        def request_passes(data):
            self.sent += data
            request.extend(data)
            return not self.loses_request(request)

        def answer_passes(data):
            lost = self.loses_answer_to(request)
            request.clear()
            return not lost

        await asyncio.gather(
            pump(from_client, to_server, request_passes), pump(from_server, to_client, answer_passes)
        )
        return None


def proxy(stack, setting):
    return Proxy(stack.setting(setting)).serving()
