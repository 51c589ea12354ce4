"""The makers' filesystem, git, memory and time servers, in the sandbox."""

import os
import re
from pathlib import Path

from memind_domain.plan import catalogue
from memind_orchestrator.evaluators.checks import freeze_checks
from memind_schemas.plan.catalogue import ToolSandbox, UpdateCatalogue
from memind_schemas.plan.cells import Cells
from tests.agents.conftest import AGENTS
from tests.agents.mcp_servers import installed_server
from tests.mcp_worker import git, make_repository, mcp_worker, server_table

ROOT = Path(__file__).parents[2]


async def test_the_example_changes_a_file_and_commits_it_through_npx_and_uvx(tmp_path, monkeypatch):
    example = (ROOT / "examples/mcp/worker.toml").read_text()
    pins = re.findall(r'args = \["(\S+)"', example)
    assert [pin in (ROOT / "ops/install-agents").read_text() for pin in pins] == [True, True]
    monkeypatch.setenv("PATH", f"{AGENTS / 'uv/bin'}:{os.environ['PATH']}")
    async with mcp_worker(tmp_path, example[example.index("[plans.mcp.fs]") :]) as worker:
        request = UpdateCatalogue(tuple(worker.tools.values()))
        assert catalogue.update(catalogue.Catalogue(), request, freeze_checks(Cells()))
        assert worker.tools["git.git_commit"].sandbox == ToolSandbox(writable_git=True)
        assert "fs.move_file" in worker.toolbox.left_out
        for number in (1, 2):
            await worker.call("fs.write_file", path="a.md", content=f"version {number}\n")
            await worker.call("git.git_add", repo_path=".", files=["a.md"])
            committed = await worker.call("git.git_commit", repo_path=".", message=f"Change {number}")
            assert git(tmp_path / "one", "rev-parse", "HEAD") in committed.value
        assert (
            await worker.call("fs.write_file", path=".git/hooks/pre-commit", content="")
        ).code == "tool_error"
    assert git(tmp_path / "one", "log", "--format=%an: %s").splitlines() == [
        "Ada: Change 2",
        "Ada: Change 1",
        "Ada: First",
    ]
    assert git(tmp_path / "one", "show", "HEAD:a.md") == "version 2"
    assert git(tmp_path / "one", "status", "--porcelain") == git(tmp_path / "one", "fsck") == ""


async def test_the_git_server_commits_in_a_linked_worktree(tmp_path):
    make_repository(main := tmp_path / "main")
    git(main, "worktree", "add", "-q", tmp_path / "one")
    (tmp_path / "one" / "a.md").write_text("changed\n")
    async with mcp_worker(
        tmp_path, server_table("git", program=installed_server("git"), writable_git=True)
    ) as worker:
        await worker.call("git.git_add", repo_path=".", files=["a.md"])
        committed = await worker.call("git.git_commit", repo_path=".", message="Change")
    assert git(main, "rev-parse", "one") in committed.value
    assert git(main, "show", "one:a.md") == "changed"
    assert git(tmp_path / "one", "status", "--porcelain") == git(main, "status", "--porcelain") == ""


async def test_one_filesystem_server_over_two_workspaces_reaches_only_the_plans(tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    table = server_table("fs", program=installed_server("filesystem"), args=[str(one), str(two)])
    async with mcp_worker(tmp_path, table) as worker:
        assert (await worker.call("fs.write_file", path=str(two / "a.md"), content="no")).code == "tool_error"
        assert (await worker.call("fs.read_text_file", path=str(two / "a.md"))).code == "tool_error"
        read = await worker.call("fs.read_text_file", workspace="two", path=str(two / "a.md"))
        assert read.value == {"content": "in two\n"}


async def test_the_git_time_and_memory_servers_work_with_the_default_sandbox(tmp_path):
    servers = (
        server_table("git", program=installed_server("git"))
        + server_table("time", program=installed_server("time"))
        + server_table("memory", program=installed_server("memory"))
        + 'env.MEMORY_FILE_PATH = "{workspace}/memory.jsonl"\n'
    )
    async with mcp_worker(tmp_path, servers) as worker:
        assert "On branch main" in (await worker.call("git.git_status", repo_path=".")).value
        assert (
            await worker.call("git.git_create_branch", repo_path=".", branch_name="b")
        ).code == "tool_error"
        now = await worker.call("time.get_current_time", timezone="Asia/Tokyo")
        assert now.value["datetime"].endswith("+09:00")
        await worker.call(
            "memory.create_entities", entities=[{"name": "Ada", "entityType": "p", "observations": []}]
        )
        assert (await worker.call("memory.read_graph", workspace="two")).value["entities"] == []
    assert "Ada" in (tmp_path / "one" / "memory.jsonl").read_text()
