"""No request that passes the decoder causes an internal error in the rules, the log or a projector."""

import asyncio

from hypothesis import Phase, given, settings

from memind_schemas.codec import long_poll_seconds
from memind_schemas.commands import COMMANDS
from memind_schemas.errors import TRANSIENT, Refusal
from tests.fuzzing import messages
from tests.support import wait_until_published


def examples(command):
    """Generate the requests up front. Each changes the engine's state, so Hypothesis cannot replay or shrink."""
    bodies = []

    @settings(max_examples=15, phases=[Phase.generate])
    @given(messages(command.request))
    def draw(body):
        bodies.append(body)

    draw()
    return bodies


async def test_no_command_causes_an_internal_error(open_stack):
    async with open_stack.client("admin", timeout=60) as admin, open_stack.client("worker") as worker:

        async def outcome(command, body):
            try:
                if long_poll_seconds(body, command.request) < 1:
                    await (worker if command.role == "worker" else admin).send_json(command, body)
            except Refusal as refusal:
                return refusal.code in (*TRANSIENT, "internal_error") and (refusal.message, body)

        for command in COMMANDS.values():
            outcomes = await asyncio.gather(*(outcome(command, body) for body in examples(command)))
            assert not list(filter(None, outcomes)), open_stack.log_file.read_text()[-3000:]
    await wait_until_published(open_stack)
    assert "Traceback" not in open_stack.log_file.read_text()
