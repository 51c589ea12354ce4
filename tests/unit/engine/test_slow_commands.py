import asyncio

from memind_orchestrator.engine import slow_commands as limits
from memind_orchestrator.engine.backlog import INTERNAL_ERROR, QueuedCommand
from memind_orchestrator.engine.slow_commands import SlowCommandPool
from memind_orchestrator.runtime.process import background
from memind_schemas.codec import decode_reply
from memind_schemas.errors import Refusal
from tests.support import refused


async def handle(request, actor):
    if request == "refuse":
        raise Refusal("not_found", "no such plan")
    if request == "crash":
        raise ZeroDivisionError
    return f"{request} by {actor}".encode()


async def test_only_slow_commands_are_diverted_and_each_gets_a_reply_however_it_ends():
    pool, replies = SlowCommandPool({str: handle}), asyncio.Queue()
    ordinary, *slow = (
        QueuedCommand(each, "admin", 1, replies.put) for each in (1, "crash", "refuse", "edit")
    )
    assert await pool.divert([ordinary, *slow]) == [ordinary]
    async with background(pool.run()):
        crashed, refusal, done = [await replies.get() for _ in slow]
    assert (crashed, done) == (INTERNAL_ERROR, b"edit by admin")
    with refused("not_found"):
        decode_reply(refusal, object)


async def test_a_full_pool_refuses_at_once():
    pool, replies = SlowCommandPool({str: handle}), asyncio.Queue()
    await pool.divert([QueuedCommand("edit", "admin", 1, replies.put)] * (limits.CAPACITY + 1))
    assert replies.qsize() == 1
    with refused("overloaded"):
        decode_reply(replies.get_nowait(), object)


async def test_an_actor_who_fills_their_queue_neither_excludes_nor_delays_another():
    pool, replies = SlowCommandPool({str: handle}), asyncio.Queue()
    await pool.divert([QueuedCommand(str(n), "agent", 1, replies.put) for n in range(limits.CAPACITY)])
    await pool.divert([QueuedCommand("approve", "admin", 1, replies.put)])
    async with background(pool.run()):
        assert [await replies.get() for _ in range(2)] == [b"0 by agent", b"approve by admin"]


async def test_a_retry_takes_the_place_of_its_earlier_copy(monkeypatch):
    monkeypatch.setattr(limits, "RESEND_SECONDS", 0)
    pool, replies = SlowCommandPool({str: handle}), asyncio.Queue()
    await pool.divert([QueuedCommand(each, "agent", 1, replies.put) for each in "aba"])
    with refused("overloaded"):
        decode_reply(replies.get_nowait(), object)
    async with background(pool.run()):
        assert [await replies.get() for _ in range(2)] == [b"a by agent", b"b by agent"]


async def test_a_retry_of_a_running_command_gets_its_reply_without_starting_it_again(monkeypatch):
    monkeypatch.setattr(limits, "RESEND_SECONDS", 0)
    starts, may_end = asyncio.Queue(), asyncio.Event()

    async def slow(request, actor):
        starts.put_nowait(actor)
        await may_end.wait()
        return actor.encode()

    pool, first, retry, other = SlowCommandPool({str: slow}), *(asyncio.Queue() for _ in range(3))
    async with asyncio.timeout(30), background(pool.run()):
        await pool.divert([QueuedCommand("freeze", "agent", 1, first.put)])
        assert await starts.get() == "agent"
        await pool.divert(
            [QueuedCommand("freeze", "agent", 1, retry.put), QueuedCommand("freeze", "admin", 1, other.put)]
        )
        may_end.set()
        assert (await retry.get(), await other.get()) == (b"agent", b"admin")
    assert (starts.get_nowait(), starts.empty()) == ("admin", True)
    with refused("overloaded"):
        decode_reply(first.get_nowait(), object)
