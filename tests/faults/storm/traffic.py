"""The load during a storm."""

import asyncio
import json
from collections import Counter
from contextlib import AsyncExitStack, suppress
from functools import partial
from itertools import count
from random import Random

from msgspec.structs import replace

from memind_orchestrator.broker.connection import OUTAGES
from memind_orchestrator.portal import HandoffInDoubt, Task, Work
from memind_orchestrator.runtime.process import now
from memind_schemas.commands import RECORD_PORTAL_EVENT
from memind_schemas.errors import Refusal
from memind_schemas.subjects import INGEST_SUBJECT
from tests.deployment.servers import TOKENS
from tests.faults.storm import plans, sites
from tests.faults.storm.deployment import RECOVERY_TIMEOUT, WORKSPACES
from tests.faults.storm.history import PRIVATE, Ack
from tests.portals import event_json, kit_with
from tests.support import ACTIVE_ROUTING, eventually, observing

_AGENT = """
echo {private}
launch=$(date +%s%N)
for line in $(seq {lines}); do echo {task} $launch >> writes; sleep 0.1; done
"""


class Traffic(AsyncExitStack):
    """Concurrent callers of every kind. Each records in the history what the orchestrator told it."""

    def __init__(self, deployment, history, seed):
        super().__init__()
        self.deployment, self.history, self._seed = deployment, history, seed
        self._done = Counter()
        self._running = True

    async def open(self):
        deployment, enter = self.deployment, self.enter_async_context
        self.nats, self.http = await enter(deployment.client()), await enter(deployment.client(nats=False))
        self.admin = await enter(deployment.client("admin"))
        self.author = await enter(deployment.client("agent"))
        self.history.secrets.add(token := await self.admin.issue_token("ada", "reviewer"))
        self.reviewer = await enter(deployment.client(nats=False, token=token))
        self.native = self.enter_context((deployment.folder / "native").open("a"))
        kit = kit_with(
            **deployment.addresses,
            service_token=TOKENS["service_token"],
            portal_state_dir=deployment.folder / "portal",
            handoff_enabled=1,
            handoff_timeout_ms=3000,  # shorter than most faults, so that some handoffs end in doubt
        )
        self.kit = await enter(kit)

    async def run(self):
        """Run the callers. Returns after `stop`, once every call has been answered."""
        callers = {
            "nats": (partial(self._shadow_run, self.nats), 0.03),
            "http": (partial(self._shadow_run, self.http), 0.1),
            "record": (self._record_event, 0.1),
            "publish": (self._publish_event, 0.1),
            "plan": (self._plan, 1),
            "routing": (self._set_routing, 1),
            "operator": (lambda *_: plans.release_workspaces(self), 0.5),
            **{f"task{number}": (self._task, 0.8) for number in range(6)},
            **{
                f"edit{number}": (partial(self._site_task, sites.Site(self, number)), 0.8)
                for number in range(2)
            },
        }
        async with asyncio.TaskGroup() as group:
            for name, (call, pause) in callers.items():
                group.create_task(self._keep_calling(name, call, pause))

    def stop(self):
        self._running = False

    async def wait_until_flowing(self):
        """Wait until every kind of call has succeeded once more."""
        before = self._done.copy()
        wanted = {"nats", "http", "record", "publish", "job"}
        try:
            await eventually(lambda: wanted <= (self._done - before).keys(), RECOVERY_TIMEOUT)
        except TimeoutError:
            raise AssertionError(f"stuck: {wanted - (self._done - before).keys()}") from None

    async def _keep_calling(self, name, call, pause):
        random, numbers = Random(f"{self._seed} {name}"), count()
        while self._running:
            await call(f"{name}-{next(numbers)}", random)
            self._done[name] += 1
            await asyncio.sleep(random.uniform(0, 2 * pause))

    async def _shadow_run(self, client, run_id, random):
        for _ in range(random.choice([1, 1, 2])):
            run = await client.start_run(observing(run_id))
            self.history.acks.append(Ack(f"run/{run_id}", "workflow_run_validated", run.position))
        await self._perhaps_delete(run_id, random)

    async def _perhaps_delete(self, run_id, random):
        if random.random() < 0.2:
            await self.nats.delete_run(run_id)
            self.history.acks.append(Ack(f"run/{run_id}", "stream_erased"))

    async def _record_event(self, event_id, random):
        event = _event(event_id)
        for _ in range(random.choice([1, 2])):
            receipt = await self.http.send_json(RECORD_PORTAL_EVENT, event)
            self.history.acks.append(Ack(f"portal/{event_id}", "portal_event_recorded", receipt.position))

    async def _publish_event(self, event_id, random):
        event = _event(event_id)
        while True:
            with suppress(Refusal, *OUTAGES):
                await (await self.nats.nats.jetstream(2)).publish(INGEST_SUBJECT, event)
                return self.history.acks.append(Ack(f"portal/{event_id}", "portal_event_recorded"))
            await asyncio.sleep(0.25)

    async def _task(self, run_id, random):
        script = _AGENT.format(private=PRIVATE, task=run_id, lines=random.choice([2, 5, 20]))
        terms = {"workspace": random.choice(WORKSPACES[:-1]), "max_attempts": random.choice([1, 3])}
        user, cancelled = f"user{random.randrange(3)}", random.random() < 0.15
        async with asyncio.TaskGroup() as group:
            if cancelled:
                group.create_task(self._cancel_soon(run_id))
            run = await self.hand_off(run_id, script, user, **terms)
        if run:
            await self._perhaps_delete(run_id, random)

    async def _site_task(self, site, run_id, random):
        """The agent may fail after it has changed its copy, the user may cancel, and a person always edits."""
        terms = {"max_attempts": random.choice([1, 3]), "status": random.choice([0, 0, 1]), "seconds": 0.3}
        path, cancelled = random.choice([sites.NOTES, sites.NOTES, sites.INDEX]), random.random() < 0.15
        async with asyncio.TaskGroup() as group:
            finishing = group.create_task(site.hand_off(run_id, **terms))
            await asyncio.sleep(random.uniform(0.01, 0.8))
            site.edit(path)
            if cancelled:
                await self._cancel(run_id)
        if finishing.result():
            await self._perhaps_delete(run_id, random)

    async def _plan(self, plan_id, random):
        await plans.run_to_success(self, plan_id, WORKSPACES[0], random.choice([2, 10]))
        if random.random() < 0.3:
            await self.admin.delete_plan(plan_id)
            self.history.acks.append(Ack(f"plan/{plan_id}", "stream_erased"))

    async def _set_routing(self, *_):
        """Set routing to its current values, so that only its version changes."""
        version = self._done["routing"] + 1
        routing = await self.admin.set_routing(replace(ACTIVE_ROUTING, expected_version=version))
        self.history.acks.append(Ack("routing/current", "routing_set", routing.position, nth=version + 1))

    async def _cancel(self, run_id):
        """Returns the run, or None if it has not arrived yet."""
        try:
            return await self.http.cancel_run(run_id)
        except Refusal as refusal:
            if refusal.code != "not_found":
                raise
            return None

    async def _cancel_soon(self, run_id):
        await asyncio.sleep(0.5)
        if (run := await self._cancel(run_id)) is None:
            return
        stopping = Ack(f"job/{run.job_id}", "executor_job_stop_requested")
        ended = Ack(f"run/{run_id}", "workflow_run_finalized", run.position)
        self.history.acks.append(stopping if run.status == "waiting" else ended)

    async def hand_off(self, run_id, script, user, **terms):
        """Have a task done in place, or by Native. Returns the orchestrator's run, or None if there is none."""
        self.history.launches_allowed[run_id] = terms["max_attempts"]
        handoff = await self.offer(run_id, script, user, executor="in_place", **terms)
        if handoff.engine == "native":
            print(run_id, file=self.native, flush=True)
        elif handoff.run.status == "succeeded":
            self.history.succeeded.add(run_id)
            self._done["job"] += 1
        return handoff.run

    async def offer(self, run_id, script, user, authorized=True, **terms):
        """Hand off a task as a Portal does, and return the kit's answer."""
        task = Task(run_id, "page_data", user_id=f"{PRIVATE}-{user}", session_id=PRIVATE)
        work = Work(instruction=script, tenant_id="t1", authorized=authorized, **terms)
        self.history.users[run_id] = user
        ask, handoff = partial(self.kit.hand_off, task, work), None
        while not handoff:
            with suppress(HandoffInDoubt):
                handoff = await ask()
            ask = partial(self.kit.settle, task)
        if handoff.engine == "native":
            self.kit.finished(task, "succeeded")
        if handoff.run:
            decision = handoff.run.decision
            self.history.declined_by_admission += bool(decision and "admission" in decision.closed_gates)
            self.history.acks.append(Ack(f"run/{run_id}", "workflow_run_finalized", handoff.run.position))
        return handoff


class NoTraffic(Traffic):
    """Sends only the tasks that a fault hands off itself."""

    async def run(self):
        pass

    async def wait_until_flowing(self):
        await eventually(lambda: self.kit.routing_version, RECOVERY_TIMEOUT)


def _event(event_id):
    return json.dumps(event_json(eventId=event_id, timestamp=now().isoformat())).encode()
