"""Runs docs/plan-example.md as it is printed, on the makers' servers and real Aider, and kills its worker twice."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.acceptance.test_manual import examples
from tests.agents.conftest import AGENTS, installed
from tests.agents.scripted_model import HANG, say
from tests.agents.test_aider import edit
from tests.integration.plans.test_agent import agent_of, use
from tests.mcp_worker import git
from tests.support import eventually

EXAMPLE = Path(__file__).parents[2] / "examples/mcp"
TITLES = ["# Install Acme Cloud", "# Upgrade Acme Cloud", "# Using Acme Cloud"]


def writer_of(pipe):
    """None until a program has opened the pipe to read it."""
    try:
        return os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "w")
    except OSError:
        return None


async def kill_once_the_edit_has_taken_effect(worker, page, text):
    """`page` is a pipe, so the server's edit waits for its text. The worker is stopped, so it cannot report."""
    with await eventually(lambda: writer_of(page), 90) as pipe:
        worker.suspend()
        pipe.write(text)
    await eventually(page.is_file)  # the server renames the edited file into place
    worker.kill()


@pytest.mark.timeout(600)
async def test_the_example_commits_once_although_its_worker_is_killed(new_stack, model, tmp_path):
    gates, set_up, _, approve_and_run, read, recover = examples("plan-example.md", "sh")
    assert examples("plan-example.md", "yaml") == [(EXAMPLE / "rename.yaml").read_text()]
    stack = new_stack(lease_ms=5000)
    folder = shutil.copytree(EXAMPLE, tmp_path / "example")
    notes, config = folder / "notes", folder / "worker.toml"
    (tmp_path / "gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    path = (
        f"{stack.command.parent}:{AGENTS / 'uv/bin'}:{os.environ['PATH']}:{Path(installed('aider')).parent}"
    )
    environment = {
        "PATH": path,
        "ANTHROPIC_API_KEY": model.key,
        "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"),
    }

    async def shell(script):
        options = {"env": stack.environment | environment, "cwd": folder, "text": True, "input": "y\n"}
        done = await asyncio.to_thread(
            subprocess.run, ["sh", "-ec", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
        )
        print(done.stdout)
        return done.stdout

    await shell(gates + set_up)
    with config.open("a") as file:
        file.write(f'base_url = "{model.origin}"\n')
    wrong, right = (f'PRODUCT = "Acme {word}"\n' for word in ("Clod", "Cloud"))
    model.script = [
        HANG,
        *(say(edit("test_titles.py", 'PRODUCT = "Acme"\n', line)) for line in (wrong, right)),
    ]
    page = notes / "docs/upgrade.md"
    text = page.read_text()
    page.unlink()
    os.mkfifo(page)

    async with stack.worker(config, **environment) as worker, agent_of(stack) as author:
        assert "agent: {executor: string" in (await use(author, "describe_format"))["guide"]
        options = await use(author, "list_options")
        assert (options["servedWorkspaces"], options["executors"]) == (["notes"], ["aider"])
        tools = await use(author, "list_callable_tools", query="list edit add commit")
        assert {"fs.edit_file", "git.git_commit"} <= {tool["name"] for tool in tools["tools"]}
        submitted = await use(author, "submit_plan", **YAML(typ="safe").load(folder / "rename.yaml"))
        assert (submitted["state"], submitted["issues"]) == ("reviewable", [])
        running = asyncio.create_task(shell(approve_and_run))
        await kill_once_the_edit_has_taken_effect(worker, page, text)

    async with stack.worker(config, **environment) as worker:
        printed = await running
        assert "Runs the coding agent aider" in printed and "halted (process_death)" in printed
        assert "edit, item 1" in await shell("memind-orchestrator plans results rename")
        running = asyncio.create_task(shell(recover))
        await eventually(lambda: model.requests or running.done(), 90)
        worker.kill()
    assert 'PRODUCT = "Acme"' in (notes / "test_titles.py").read_text()

    async with stack.worker(config, **environment):
        assert "Run rename-1: succeeded" in await running
    assert "Done. It changed 1 file." in await shell(read)

    assert [each.read_text().splitlines()[0] for each in sorted(notes.glob("docs/*.md"))] == TITLES
    assert right in (notes / "test_titles.py").read_text()
    assert git(notes, "log", "--format=%s").splitlines() == ["Rename Acme to Acme Cloud", "Add the notes"]
    assert git(notes, "status", "--porcelain") == ""
    lost, _, last = map(str, model.requests)
    assert (
        "install.md" in lost and "has the title" in last
    )  # the instruction's reference, and the check's output
    async with stack.client("admin") as admin:
        steps = (await admin.run_steps("rename-1")).steps
        assert set((await admin.get_execution("rename-1")).nodes.values()) == {"done"}
        edits = [(step.status, step.attempt) for step in steps if step.item is not None]
        assert edits == [("done", 1), ("skipped", 1), ("done", 1)]
        job_id = next(step.job_id for step in steps if step.executor)
        assert (await admin.get_fleet()).held_workspaces == []
        assert f"+{right}" in await shell(f"memind-orchestrator jobs artifact {job_id} diff")
        assert "Applied edit to test_titles.py" in await shell(f"memind-orchestrator jobs logs {job_id}")
