"""Follows the tutorials exactly as they are printed. The one that needs Aider is in tests/agents."""

import shutil
from pathlib import Path

import pytest

from tests.tutorials import Reader, shows, steps

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


@pytest.fixture(scope="module")
def reader(stack, tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    for folder in ("python", "plans"):
        shutil.copytree(EXAMPLES / folder, root / "examples" / folder)
    return Reader(stack, root)


async def test_a_shadowed_portal_becomes_ready(reader):
    await reader.run(*steps("shadow.md"))


async def test_an_approved_plan_runs_once_its_gates_are_open(stack, reader):
    catalogue, worker, write, approve, run = steps("plan.md")
    await reader.run(catalogue)
    async with reader.worker(worker):
        await reader.run(write, approve)
        early = "plans", "run", "announce", "--user", "u1", "--run-id", "early"
        assert "declined (gate_closed)" in stack.cli(*early).stdout
        assert "give another --run-id" in stack.cli(*early).stderr
        await reader.run(run)


@pytest.mark.fast
@pytest.mark.parametrize(
    ("shown", "matches"),
    [("a 1\nb …", True), ("b 2", True), ("b 2\na 1", False), ("a", False), ("c …", False)],
)
def test_the_output_on_a_page_must_be_printed_in_that_order(shown, matches):
    assert shows("a    1\nb    2\n", shown) == matches
