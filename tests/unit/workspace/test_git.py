"""Git works in a copy as in a clone, and nothing that the owner's git would run is applied."""

import os

import pytest

from memind_orchestrator.worker.workspace import Policy, WorkspaceError, journal_steps, prepare, unified_diff
from tests.unit.workspace.support import shell, statuses, tree


@pytest.fixture
def site(ordinary_site):
    ordinary_site.commit({"a": "a\n", "scripts/lint": "true\n"})
    return ordinary_site


@pytest.mark.parametrize(
    ("setup", "script", "withheld"),
    [
        ("", "echo x > .git/hooks/pre-commit", {".git/hooks/pre-commit": "git"}),
        ("", "git config core.fsmonitor x", {".git/config": "git"}),
        ("", "git init -q scripts", {"scripts/.git": "git"}),
        ("", "echo 'gitdir: x' > scripts/.GIT", {"scripts/.GIT": "git"}),
        (
            "mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; git config core.hooksPath .husky/_",
            "echo x | tee .husky/_/pre-commit > .husky/pre-commit",
            {".husky/_/pre-commit": "git_hook", ".husky/pre-commit": "git_hook"},
        ),
        ("git config core.hooksPath tools/hooks", "ln -s scripts tools", {"tools": "git_hook"}),
        ("git config -f ../.gitconfig core.hooksPath hooks", "mkdir hooks", {"hooks": "git_hook"}),
        ("git config include.path ../settings", "touch settings", {"settings": "git_hook"}),
        (
            "ln -s ../../scripts/lint .git/hooks/pre-push",
            "echo x > scripts/lint",
            {"scripts/lint": "git_hook"},
        ),
        (
            "git init -q sub; git -C sub config core.hooksPath hooks",
            "mkdir sub/hooks",
            {"sub/hooks": "git_hook"},
        ),
        (
            "git init -q ..; git config -f ../.git/config core.hooksPath site/scripts",
            "touch scripts/pre-commit",
            {"scripts/pre-commit": "git_hook"},
        ),
        (
            "mkdir scripts/objects scripts/refs",
            "cp .git/HEAD .git/config scripts",
            {"scripts/HEAD": "git", "scripts/config": "git"},
        ),
        (
            "git init -q --separate-git-dir .git/sub sub; echo 'gitdir: ../.git/sub' > sub/.git",
            "rm sub/.git; git init -q sub; git -C sub config core.fsmonitor x",
            {"sub/.git": "git"},
        ),
    ],
)
def test_what_the_owners_git_would_run_is_withheld_and_reported(site, setup, script, withheld):
    site.shell(setup)
    before = site.tree()
    changes = site.run(script)
    assert changes.withheld == withheld
    assert site.tree() == before
    assert all(repr(path) in unified_diff(changes, 4096).decode() for path in withheld)


def test_git_settings_that_the_agent_wrote_run_nothing(site):
    ran = site.folder / "ran"
    script = f"""
        git init -q nested; echo n > nested/n
        for repository in . nested; do
          for key in core.fsmonitor core.pager filter.x.clean diff.x.textconv diff.x.command diff.external; do
            git -C $repository config $key 'touch {ran}'
          done
        done
        echo '* filter=x diff=x' > .gitattributes; echo b > a
    """
    assert b"+b\n" in unified_diff(site.run(script, writable_git=True), 2**20)
    assert "+c\n" in site.diff("echo c | tee a > nested/n")
    assert not ran.exists()


@pytest.mark.parametrize("finish", ["true", "git gc -q --prune=now"])
def test_an_agents_commit_lands_and_the_repository_is_whole_after_every_step(site, monkeypatch, finish):
    run_step, checked = journal_steps._run_step, []

    def check_after(*arguments):
        done = run_step(*arguments)
        checked.append(site.shell("git rev-list --objects HEAD > /dev/null; git log -1 --format=%s"))
        return done

    monkeypatch.setattr(journal_steps, "_run_step", check_after)
    changes = site.changes(f"echo b > a; git commit -qam second; {finish}", writable_git=True)
    site.shell("touch -d tomorrow a; git status")  # The owner's git refreshes the index meanwhile.
    site.land(changes)
    assert (checked[0], checked[-1]) == ("first\n", "second\n")
    assert site.shell("git status --porcelain; git fsck 2>&1") == ""


@pytest.mark.parametrize(
    "setup",
    [
        "",
        "git update-index --index-version 4",
        "touch new; git add -N new",
        "rm -rf .git; git init -q --object-format=sha256; git add -A",
    ],
)
def test_an_index_refresh_is_no_change_but_staging_is(site, setup):
    site.shell(setup)
    changes = site.changes("git status", writable_git=True)
    assert (site.copy.path / ".git/index").read_bytes() != (site.path / ".git/index").read_bytes()
    assert (changes.changes, site.changes("git status").withheld) == ([], {})
    assert statuses(site.changes("git update-index --chmod=+x a", writable_git=True)) == {
        ".git/index": "modified"
    }


@pytest.mark.parametrize("meanwhile", ["git commit -q --allow-empty -m owner", "touch .git/index.lock"])
def test_a_commit_conflicts_with_the_owners_use_of_git(site, meanwhile):
    changes = site.changes("echo b > a; git commit -qam agent", writable_git=True)
    site.shell(meanwhile)
    with pytest.raises(WorkspaceError) as raised:
        prepare(changes, "job", 1)
    assert raised.value.code == "workspace_conflict"


def test_the_owners_lock_is_not_copied(site):
    site.shell("touch .git/index.lock")
    assert statuses(site.changes("echo b > a; git commit -qam agent")) == {"a": "modified"}


ALLOW = "-c protocol.file.allow=always"


@pytest.mark.parametrize(
    ("setup", "workspace"),
    [
        ("git worktree add -q -b topic ../linked", "linked"),
        ("git clone -q --bare --shared . ../bare; git -C ../bare worktree add -q ../linked", "linked"),
        (f"git clone -q . ../lib; git {ALLOW} submodule -q add ../lib lib", "site/lib"),
        (
            f"git clone -q . ../lib; git {ALLOW} submodule -q add ../lib lib; git commit -qm lib;"
            f"git worktree add -q ../linked; git -C ../linked {ALLOW} submodule -q update --init",
            "linked",
        ),
    ],
)
def test_a_linked_worktree_or_submodule_works_as_a_clone_and_its_repository_is_not_written(
    site, setup, workspace
):
    site.shell(setup)
    repository = site.folder / "bare" if "bare" in setup else site.path / ".git"
    site.path = site.folder / workspace
    for text in ("one", "two"):
        site.shell(f"git commit -qam {text} --allow-empty")
        branch, before = site.shell("git branch --show-current"), tree(repository)
        copy = site.checkout()
        assert (copy.path / ".git").is_dir() and site.folder / "site/.git" in copy.mounts[-1].parents
        state = (
            "git status -s; git log -1 --format=%s; git branch --show-current; git rev-parse --show-toplevel"
        )
        assert shell(copy.path, state) == f"{text}\n{branch}{copy.path}\n"
        shell(copy.path, f"echo {text} > a; git commit -qam agent")
        changes = site.land(copy.changes(Policy(writable_git=True)))
        assert statuses(changes) == {"a": "modified"} and set(changes.withheld.values()) == {"git"}
        assert tree(repository) == before


def test_a_read_only_git_folder_is_not_scanned_but_is_kept_up_to_date(site, monkeypatch):
    site.checkout(mounted=True, git_read_only=True)
    site.shell("echo b > a; git commit -qam second")
    copy = site.checkout(mounted=True, git_read_only=True)
    assert tree(copy.path) == site.tree()
    examined, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda name, **where: examined.append(name) or lstat(name, **where))
    assert copy.changes(Policy()).changes == []
    assert b"a" in examined and b"HEAD" not in examined
