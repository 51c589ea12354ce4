"""The diff shows what the agent changed, and at least names what it cannot show."""

import re

import pytest

from memind_orchestrator.worker.workspace import unified_diff
from tests.unit.workspace.support import tree


@pytest.fixture
def site(ordinary_site):
    return ordinary_site


def shown(diff):
    return re.findall(r"^diff --git a/(.*) b/", diff, re.MULTILINE)


def named(diff):
    return re.findall(r"^\[worker\] .*: '(.*)'$", diff, re.MULTILINE)


def test_new_edited_and_deleted_files_show_and_earlier_changes_do_not(site):
    site.commit({"edited": "one\n", "deleted": "x\n", "dirty": "x\n"})
    site.write({"edited": "one\ntwo\n", "dirty": "y\n", "untracked": "z\n"})
    diff = site.diff("echo three >> edited; rm deleted; mkdir d; echo new > 'd/né w'")
    assert (shown(diff), named(diff)) == (["d/né w", "deleted", "edited"], [])
    assert " two\n+three\n" in diff


def test_no_change_gives_no_diff(site):
    site.commit({"a": "a\n"})
    assert site.diff("touch a; git status") == ""


def test_git_applies_the_diff_whatever_the_names_and_attributes(site):
    odd = 'tab\t"quote"\\\nline'
    site.commit({"a": "one\r\n", "file": "x\n", "folder/x": "x", odd: "1\n", ".gitattributes": "* -diff\n"})
    script = """
        printf 'two\\r\\n' > a; chmod +x a; rm -r file folder; mkdir file; echo y | tee file/y > folder
        echo 'diff --git a/a/0 b/b/0' >> tab*; ln -s a link; touch 'empty file'; printf '\\xe9\\n' > latin
    """
    (site.folder / "patch").write_bytes(unified_diff(site.changes(script), 2**20))
    site.shell("git apply ../patch; rm -rf .git")
    assert site.tree() == {
        path: found for path, found in tree(site.copy.path).items() if ".git/" not in f"{path}/"
    }


def test_the_old_side_is_what_the_agent_started_from(site):
    site.write({"small": "start\n", "large": "line\n" * 100_000})
    changes = site.changes("echo agent | tee small >> large")
    assert shown(unified_diff(changes, 2**20).decode()) == ["large", "small"]
    site.write({"small": "owner\n", "large": "owner\n"})
    diff = unified_diff(changes, 2**20).decode()
    assert "-start\n+agent\n" in diff and "owner" not in diff
    assert named(diff) == ["large"]


def test_ignored_and_binary_files_are_named_and_not_shown(site):
    site.commit({".gitignore": "*.log\n", "tracked.log": "a\n"})
    script = "echo b > tracked.log; echo private > x.log; printf '\\0' > binary"
    diff = site.diff(f"{script}; mkdir d; echo '*' | tee d/.gitignore > d/x")
    assert (shown(diff), named(diff)) == (["tracked.log"], ["binary", "d/.gitignore", "d/x", "x.log"])
    assert "private" not in diff


def test_changing_the_ignore_rules_neither_hides_an_edit_nor_reveals_a_file(site):
    site.write({".gitignore": ".env\n", ".env": "private\n", "a": "a\n"})
    diff = site.diff("echo a > .gitignore; echo b | tee a >> .env")
    assert (shown(diff), named(diff)) == ([".gitignore", "a"], [".env"])


@pytest.mark.parametrize("max_bytes", [700, 3000, 20_000])
def test_a_long_diff_keeps_whole_patches_and_accounts_for_every_path(site, max_bytes):
    diff = unified_diff(
        site.changes("seq 100000 > long; for n in $(seq 40); do echo $n > f$n; done"), max_bytes
    )
    text = diff.decode()
    uncounted = sum(map(int, re.findall(r"^\[worker\] and (\d+) more paths$", text, re.MULTILINE)))
    assert len(diff) <= max_bytes and named(text)[0] == "long"
    assert len(shown(text)) + len(named(text)) + uncounted == 41
    (site.folder / "patch").write_bytes(diff)
    site.shell("git apply --allow-empty ../patch")
    assert sorted(site.tree()) == shown(text)
