"""Follows docs/tutorials/coding-task.md as it is printed, with real Aider and a scripted model."""

from pathlib import Path

from tests.agents.conftest import installed
from tests.agents.scripted_model import say
from tests.agents.test_aider import edit
from tests.tutorials import Reader, steps


async def test_a_failed_check_leads_to_a_second_attempt_that_lands(new_stack, model, tmp_path):
    set_up, worker, *rest = steps("coding-task.md")
    path = f"{Path(installed('aider')).parent}:/usr/bin:/bin"
    reader = Reader(new_stack(), tmp_path, path, ANTHROPIC_API_KEY=model.key)
    wrong, right = (f"    return {function}(prices)\n" for function in ("min", "sum"))
    model.script = [say(edit("cart.py", "    return max(prices)\n", line)) for line in (wrong, right)]

    await reader.run(set_up)
    with (tmp_path / "worker.toml").open("a") as file:
        file.write(f'base_url = "{model.origin}"\n')
    async with reader.worker(worker):
        await reader.run(*rest)

    assert "the total is wrong" in str(model.requests[1])
    assert (tmp_path / "workspaces/shop/cart.py").read_text() == f"def total(prices):\n{right}"
