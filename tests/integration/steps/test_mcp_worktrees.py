"""Git in a sandboxed MCP server whose workspace is a linked worktree."""

import pytest

from memind_schemas.plan.steps import StepSucceeded
from tests.integration.steps.test_mcp_tools import files_in, launched, shell
from tests.mcp_worker import git, make_repository, mcp_worker


@pytest.fixture(params=["beside a checkout", "inside a bare repository"])
def worktrees(request, tmp_path):
    """A folder whose workspaces `one` and `two` are linked worktrees, and the git folder that they share."""
    make_repository(main := tmp_path / "main")
    folder, shared = tmp_path, main / ".git"
    if request.param == "inside a bare repository":
        folder = shared = tmp_path / "bare.git"
        git(
            tmp_path,
            "clone",
            "-q",
            "--bare",
            "-c",
            "user.name=Ada",
            "-c",
            "user.email=a@example.com",
            main,
            shared,
        )
    for name in ("one", "two"):
        git(shared, "worktree", "add", "-q", folder / name)
    return folder, shared


async def test_git_reads_a_linked_worktree_and_follows_the_owners_commits(worktrees):
    folder, shared = worktrees
    async with mcp_worker(folder, launched()) as worker:
        assert (await shell(worker, "touch b.md; git status -sb")).value == "## one\n?? b.md\n"
        git(folder / "one", "commit", "--allow-empty", "-m", "Owner")
        assert (await shell(worker, "git log --format=%s")).value == "Owner\nFirst\n"
        for refused in ("git branch new", "git add b.md", "cat ../two/a.md", f"cat {shared}/../a.md"):
            assert (await shell(worker, refused)).code == "tool_error"


@pytest.mark.parametrize("writable_git", [False, True])
async def test_a_git_file_that_names_another_checkouts_repository_shows_nothing(worktrees, writable_git):
    folder, shared = worktrees
    before = files_in(shared / "refs")
    for other in (shared, shared / "worktrees" / "two"):
        (folder / "one" / ".git").write_text(f"gitdir: {other}\n")
        async with mcp_worker(folder, launched(writable_git=writable_git)) as worker:
            assert (await shell(worker, "ls")).value == "a.md\n"
            for refused in ("git log", "git branch new", f"cat {shared}/config"):
                assert (await shell(worker, refused)).code == "tool_error"
    assert files_in(shared / "refs") == before


async def test_git_reads_a_workspace_that_is_a_submodule(tmp_path):
    make_repository(library := tmp_path / "library")
    make_repository(main := tmp_path / "main")
    for name in ("one", "two"):
        git(main, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, name)
    async with mcp_worker(main, launched()) as worker:
        assert (await shell(worker, "git log --format=%s")).value == "First\n"


async def test_nothing_is_copied_back_through_a_link_in_the_git_folder(tmp_path):
    for name in ("one", "two"):
        make_repository(tmp_path / name)
    (tmp_path / "one" / ".git" / "reftable").symlink_to(tmp_path / "two")
    before = files_in(tmp_path / "two")
    async with mcp_worker(tmp_path, launched(writable_git=True)) as worker:
        refused = await shell(worker, "rm .git/reftable && mkdir .git/reftable && touch .git/reftable/b.md")
    assert files_in(tmp_path / "two") == before
    assert "behind a link" in refused.message


async def test_a_tool_commits_in_a_linked_worktree_and_changes_no_other(worktrees):
    folder, shared = worktrees
    one, own = folder / "one", shared / "worktrees" / "one"
    async with mcp_worker(folder, launched(writable_git=True)) as worker:
        commit = (
            "git switch -qc work && echo b > b.md && git add . && git commit -qm Tool && git pack-refs --all"
        )
        assert await shell(worker, commit) == StepSucceeded("")
        assert git(one, "log", "--format=%an: %s", "work") == "Ada: Tool\nAda: First"
        assert git(one, "status", "-sb") == "## work"
        before = files_in(shared)
        assert (await shell(worker, "git branch -D two")).code == "tool_error"
        for path in (
            ".git",
            own / "commondir",
            own / "config.worktree",
            shared / "config",
            shared / "hooks/a",
        ):
            await shell(worker, f"echo x >> {path}")
        await shell(worker, f"echo x >> {shared}/worktrees/two/HEAD")
        changed = await shell(worker, f"echo ref: refs/heads/work > {shared}/HEAD")
        assert "another worktree's HEAD" in changed.message
        assert files_in(shared) == before
        assert (await shell(worker, "git branch --show-current")).value == "work\n"
        make_repository(one / "sub")
        assert "may not add a submodule ('sub')" in (await shell(worker, "git add sub")).message
    assert (git(folder / "two", "status", "-sb"), git(one, "fsck", "--no-dangling")) == ("## two", "")
