"""The suite's side of the driver protocol: it starts a kit's driver, calls it, and reads what the kit recorded."""

import asyncio
import json
import os
import signal
from contextlib import suppress
from itertools import count

from ops.harness import clean_environment
from tests.portals import SECRET, count_by_type, count_gaps, events_sent_by, set_routing_mode
from tests.support import eventually, new_id

_ANSWER_SECONDS = 40


def task(**fields):
    return {"runId": new_id(), "taskType": "page_data", "userId": "u1", "sessionId": "s1"} | fields


def work(**fields):
    terms = {"executor": "aider", "workspace": new_id(), "tenantId": "t1", "authorized": True}
    return {"instruction": "Fix the title"} | terms | fields


async def expect(condition):
    """Wait for a condition. If it never holds, fail with its name and without the polling's traceback."""
    with suppress(TimeoutError):
        return await eventually(condition)
    raise AssertionError(f"never became true: {condition.__name__}")


class KitError(Exception):
    """The kit raised an error. `kind` is as in the protocol."""

    def __init__(self, kind, message):
        super().__init__(f"{kind}: {message}")
        self.kind = kind


class Driver:
    """One running Portal process."""

    def __init__(self, stack, process, portal_id):
        self._stack = stack
        self._process = process
        self._ids = count(1)
        self._replies = {None: asyncio.get_running_loop().create_future()}  # the first line has no id
        self._reading = asyncio.create_task(self._read())
        self.portal_id = portal_id

    async def _read(self):
        problem = "the driver exited without an answer"
        async for line in self._process.stdout:
            try:
                message = json.loads(line)
                reply = self._replies[message.get("id")]
            except (ValueError, KeyError, AttributeError):
                problem = f"the driver printed a line that is not a reply; log to stderr: {line!r}"
                break
            if not reply.done():
                reply.set_result(message)
        for reply in self._replies.values():
            if not reply.done():
                reply.set_exception(AssertionError(problem))

    async def _reply(self, request_id):
        message = await asyncio.wait_for(self._replies[request_id], _ANSWER_SECONDS)
        if error := message.get("error"):
            raise KitError(error["kind"], error["message"])
        return message.get("result")

    async def ready(self):
        await self._reply(None)

    async def call(self, name, **fields):
        assert not self._reading.done(), "the driver has stopped answering"
        request_id = next(self._ids)
        self._replies[request_id] = asyncio.get_running_loop().create_future()
        self._process.stdin.write(json.dumps({"id": request_id, "call": name, **fields}).encode() + b"\n")
        return await self._reply(request_id)

    async def observe(self, *tasks):
        return await self.call("observe", tasks=tasks)

    async def finished(self, *tasks, status="succeeded"):
        await self.call("finished", tasks=tasks, status=status)

    async def validate(self, task, *checks, **counts):
        clearance = await self.call("validate", task=task, checks=checks, **counts)
        outcome = clearance["outcome"]
        assert clearance["cleared"] == (outcome in ("passed", "not_enforced")), (
            f"wrong clearance for {outcome}"
        )
        return outcome

    def hand_off(self, task, work):
        """The call runs in the background, so that the test can act as a worker before it awaits the answer."""
        return asyncio.create_task(self.call("handOff", task=task, work=work))

    async def follow(self, routing):
        """Wait until the kit has read this version of routing."""

        async def has_read_routing():
            return await self.call("routingVersion") == routing.version

        await expect(has_read_routing)

    async def route(self, mode, **fields):
        await self.follow(await set_routing_mode(self._stack, mode, **fields))

    async def close(self):
        self._process.stdin.close()
        assert await asyncio.wait_for(self._process.wait(), _ANSWER_SECONDS) == 0, (
            "the driver did not exit cleanly"
        )

    async def kill(self):
        if self._process.returncode is None:
            with suppress(ProcessLookupError):  # it has just exited
                os.killpg(self._process.pid, signal.SIGKILL)  # the command may be a wrapper, such as `go run`
        self._process.stdin.close()
        await self._process.wait()
        await self._reading

    async def events(self, of=None):
        """The process's events that are in the log, or only those of the task `of`."""
        events = await events_sent_by(self._stack, self.portal_id)
        return [event for event in events if of is None or event.get("runId") == of["runId"]]

    async def counts(self):
        return count_by_type(await self.events())

    async def gaps(self):
        return count_gaps(await self.events())

    async def reported(self, of, *types):
        """Wait until the task has one event of each of these types and no other, and return their data."""

        async def have_arrived():
            return count_by_type(await self.events(of)).keys() >= set(types)

        with suppress(TimeoutError):
            await eventually(have_arrived)
        events = await self.events(of)
        assert count_by_type(events) == dict.fromkeys(types, 1)
        by_type = {event["type"].removeprefix("workflow_"): event["data"] for event in events}
        return [by_type[each] for each in types]


class Portal:
    """Starts the processes of one Portal. They share a state directory, and reach the stack through proxies."""

    def __init__(self, command, stack, api, broker, state_dir):
        self.command = command
        self.stack = stack
        self.api = api
        self.broker = broker
        self._state_dir = state_dir
        self._drivers = []

    async def start(self, *, nats=False, **changes):
        """`changes` are settings, in lower case without the prefix. None leaves one unset."""
        settings = {
            "shadow_observation_enabled": 1,
            "url": self.api.url,
            "nats_url": self.broker.url if nats else None,
            "service_token": self.stack.setting("service_token"),
            "session_secret": SECRET,
            "portal_id": new_id(),
            "portal_state_dir": self._state_dir,
            "routing_poll_ms": 50,
            "shadow_timeout_ms": 30_000,
        } | changes
        process = await asyncio.create_subprocess_exec(
            *self.command,
            env=clean_environment(**{name: value for name, value in settings.items() if value is not None}),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=2**22,
            process_group=0,
        )
        self._drivers.append(driver := Driver(self.stack, process, settings["portal_id"]))
        await driver.ready()
        return driver

    async def start_in(self, mode, routing=None, **options):
        """Set routing, start a process, and wait until it has read routing."""
        snapshot = await set_routing_mode(self.stack, mode, **routing or {})
        driver = await self.start(**options)
        await driver.follow(snapshot)
        return driver

    @property
    def sent(self):
        return bytes(self.api.sent + self.broker.sent)

    def cut(self):
        self.api.cut()
        self.broker.cut()

    def reconnect(self):
        self.api.down = self.broker.down = False

    async def kill_all(self):
        for driver in self._drivers:
            await driver.kill()
