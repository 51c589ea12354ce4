"""Runs docs/coding-task.md as it is printed, with real Aider and a scripted model."""

import asyncio
import re
import subprocess
from pathlib import Path

from memind_schemas.errors import SETTING_PREFIX
from tests.acceptance.test_manual import examples
from tests.agents.conftest import installed
from tests.agents.scripted_model import say
from tests.agents.test_aider import edit


async def test_a_failed_check_leads_to_a_second_attempt_that_lands(new_stack, model, tmp_path):
    gates, set_up, _, hand_over, read = examples("coding-task.md", "sh")
    stack = new_stack(**dict(re.findall(rf"{SETTING_PREFIX}(\w+)=(\S+)", gates)))
    path = f"{stack.command.parent}:{Path(installed('aider')).parent}:/usr/bin:/bin"

    async def shell(script):
        options = {"env": stack.environment | {"PATH": path}, "cwd": tmp_path, "text": True}
        return await asyncio.to_thread(subprocess.check_output, ["sh", "-ec", script], **options)

    wrong, right = (f"    return {function}(prices)\n" for function in ("min", "sum"))
    model.script = [say(edit("cart.py", "    return max(prices)\n", line)) for line in (wrong, right)]
    await shell(set_up)
    with (tmp_path / "worker.toml").open("a") as file:
        file.write(f'base_url = "{model.origin}"\n')
    async with stack.worker(tmp_path / "worker.toml", PATH=path, ANTHROPIC_API_KEY=model.key):
        assert "Applied edit to cart.py" in await shell(hand_over)
    printed = await shell(read)

    assert examples("coding-task.md", "diff")[0] in printed
    assert "the total is wrong" in str(model.requests[1])
    assert (tmp_path / "workspaces/shop/cart.py").read_text() == f"def total(prices):\n{right}"
