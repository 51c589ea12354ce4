import asyncio

from memind_orchestrator.engine import backlog as limits
from memind_orchestrator.engine.backlog import Backlog, QueuedCommand
from memind_schemas.routing import StopExecution
from memind_schemas.workers import Heartbeat
from tests.support import refused


def queued(name, size=1):
    return QueuedCommand(name, "service", size, None)


async def test_a_full_backlog_still_takes_urgent_commands_in_order():
    backlog = Backlog(2)
    backlog.add(queued("a"))
    backlog.add(queued("b"))
    with refused("overloaded"):
        backlog.add(queued("c"))
    backlog.add(queued("cancel"), urgent=True)
    assert [each.request for each in await backlog.take(0)] == ["a", "b", "cancel"]


async def test_a_heartbeat_goes_to_the_front():
    backlog, heartbeat = Backlog(1), Heartbeat("w1", ())
    backlog.add(queued("a"))
    backlog.add(queued(heartbeat), urgent=True)
    assert [each.request for each in await backlog.take(0)] == [heartbeat, "a"]


async def test_the_backlog_and_its_batches_are_bounded_in_bytes():
    backlog = Backlog(1000)
    for _ in range(limits.MAX_BYTES // limits.BATCH_BYTES):
        backlog.add(queued("large", limits.BATCH_BYTES))
    with refused("overloaded"):
        backlog.add(queued("small"))
    assert len(await backlog.take(0)) == 1
    backlog.add(queued("small"))


async def test_a_burst_that_arrives_at_an_idle_engine_is_split_in_two():
    backlog = Backlog(1000)
    first = asyncio.create_task(backlog.take(10))
    await asyncio.sleep(0)
    for number in range(100):
        backlog.add(queued(number))
    halves = await first, await backlog.take(0)
    assert [[each.request for each in half] for half in halves] == [list(range(50)), list(range(50, 100))]


async def test_an_emergency_stop_skips_a_full_backlog_but_cannot_starve_it():
    backlog, stop = Backlog(1), StopExecution()
    backlog.add(queued("a"))
    backlog.add(queued("cancel"), urgent=True)
    taken = []
    for _ in range(2):
        backlog.add(queued(stop), urgent=True)
        taken.append([each.request for each in await backlog.take(0)])
    assert taken == [[stop], ["a", "cancel"]]


async def test_commands_that_are_put_back_keep_their_order_behind_heartbeats():
    backlog, heartbeat = Backlog(10), Heartbeat("w1", ())
    backlog.add(queued("c"))
    backlog.add(queued(heartbeat))
    backlog.put_back([queued("a"), queued("b")])
    assert [each.request for each in await backlog.take(0)] == [heartbeat, "a", "b", "c"]
