"""The change set holds all that the agent changed, less what must not be applied."""

import sqlite3
from contextlib import closing

import pytest

from memind_orchestrator.worker.workspace import Policy, WorkspaceError, line_endings, literal_pattern
from tests.unit.workspace.support import shell, statuses


def test_changes_are_listed_and_a_touch_is_not_one(site):
    site.write({"edited": "1", "deleted": "1", "touched": "1", "mode": "1"})
    changes = site.changes("echo 2 > edited; rm deleted; touch touched added; chmod +x mode")
    assert statuses(changes) == {
        "added": "added",
        "deleted": "deleted",
        "edited": "modified",
        "mode": "modified",
    }


@pytest.mark.parametrize(
    ("script", "is_empty"),
    [
        ("touch a", True),
        ("mkdir d; echo x > d/x.log", True),
        ("mkdir -p .cache/v; printf '# Made by a tool.\\n*\\n' > .cache/.gitignore; touch .cache/v/x", True),
        ("mkdir -p d/excluded; git status; git commit -q --allow-empty -m x", True),
        ("echo 2 > tracked.log", False),
        ("echo new > .gitignore; touch new", False),
        ("mkdir empty", False),
    ],
)
def test_a_change_set_of_only_ignored_files_counts_as_empty(ordinary_site, script, is_empty):
    ordinary_site.commit({".gitignore": "*.log\n", "a": "a", "tracked.log": "1"})
    assert ordinary_site.changes(script, exclude=("excluded",)).is_empty_or_ignored == is_empty


def test_ignored_paths_are_those_that_git_ignores(ordinary_site):
    site = ordinary_site
    rules = "*.log\n!keep.log\n/top\nbuild/\ncache/**\n!cache/keep\nlogs/*\n!logs/keep\n!\n[\n"
    site.commit(
        {".gitignore": rules, "sub/.gitignore": "!x.log\nlocal\n", "only/.gitignore": "*\n!*/\n!*.py\n"}
    )
    site.write({".git/info/exclude": "private\n"})
    names = [
        "x.log",
        "keep.log",
        "top",
        "private",
        "local",
        "build/keep.log",
        "cache/keep",
        "cache/x",
        "x.py",
    ]
    names += ["logs/keep", "logs/x", "plain"]
    new = [f"{folder}{name}" for folder in ("", "sub/", "only/", "only/deep/") for name in names]
    changes = site.changes(f"for f in {' '.join(new)}; do mkdir -p $(dirname $f); touch $f; done")
    ignored = {change.path for change in changes.changes if change.ignored and change.path in new}
    assert ignored == set(shell(site.copy.path, f"git check-ignore {' '.join(new)}").split())


def test_what_the_checks_do_is_not_applied(site):
    changes = site.changes("echo agent > a")
    shell(site.copy.path, "echo check | tee a > b")
    site.land(changes)
    assert site.tree() == {"a": ("-rw-r--r--", b"agent\n")}


def test_excluded_paths_are_reported_and_left_as_they_are(site):
    site.write({"app/.env": "1", "app/code": "1"})
    script = "rm -r app; mkdir -p venv/bin; ln -s /usr/bin/env venv/bin/x; touch .memind-journal-job-2"
    changes = site.run(script, exclude=(".env", "venv/"))
    assert changes.withheld == {
        "app/.env": "excluded",
        "venv": "excluded",
        ".memind-journal-job-2": "reserved",
    }
    assert sorted(site.tree()) == ["app", "app/.env"]


def test_a_new_cache_in_a_protected_folder_is_removed_before_the_checks(site):
    site.write({".gitignore": "__pycache__/\n", "tests/t.py": "1"})
    changes = site.changes("mkdir tests/__pycache__; touch tests/__pycache__/t.pyc", protected=("tests/",))
    assert (changes.changes, changes.withheld) == ([], {"tests/__pycache__": "protected"})
    assert not (site.copy.path / "tests/__pycache__").exists()


CHECK = {"protected": (literal_pattern("./ci/check [1].sh"),)}


@pytest.mark.parametrize(
    ("script", "policy", "code", "named"),
    [
        ("echo 2 > ci/check*", CHECK, "protected_path", "ci/check [1].sh"),
        ("mv ci other; ln -s other ci", CHECK, "protected_path", "ci/check [1].sh"),
        ("touch ci/new", {"protected": ("ci/",)}, "protected_path", "ci/new"),
        ("rm -r ci; touch ci", {"exclude": ("*.sh",)}, "protected_path", "ci/check [1].sh"),
        ("touch $'caf\\xe9'", {}, "invalid_file_name", "caf\\xe9"),
        ("ln -s /etc/passwd link", {}, "link_leaves_workspace", "link"),
        ("ln -s ../../x ci/link", {}, "link_leaves_workspace", "ci/link"),
        ("ln -s . here; ln -s here/.. link", {}, "link_leaves_workspace", "link"),
        ("ln -s out/x link", {}, "link_leaves_workspace", "link"),
        ("touch 1 2 3", {"max_paths": 2}, "change_set_too_large", "2 paths"),
        ("truncate -s 1T huge", {}, "change_set_too_large", "huge"),
        ("touch new; chmod 0 new", {}, "unreadable_file", "new"),
        ("chmod 0 ci", {}, "unreadable_file", "ci"),
    ],
)
def test_a_change_set_that_cannot_be_applied_is_refused(ordinary_site, script, policy, code, named):
    site = ordinary_site
    site.write({"ci/check [1].sh": "1"})
    site.shell("ln -s /usr out")
    before = site.tree()
    with pytest.raises(WorkspaceError) as raised:
        site.run(f"echo x > harmless; {script}", **policy)
    assert (raised.value.code, raised.value.retryable) == (code, False)
    assert named in str(raised.value)
    assert site.tree() == before


def test_a_malformed_pattern_is_refused_at_once():
    with pytest.raises(ValueError, match="pattern"):
        Policy(exclude=("!",))


@pytest.mark.parametrize("script", ["echo >> app.db", "rm app.db", "rm app.db-wal"])
def test_a_sqlite_database_that_may_be_open_is_not_changed(ordinary_site, script):
    site = ordinary_site
    with closing(sqlite3.connect(site.path / "app.db")) as database:
        database.executescript("pragma journal_mode = wal; create table t (x)")
        with pytest.raises(WorkspaceError, match=r"app\.db-wal") as raised:
            site.run(script)
        assert raised.value.code == "database_open"
    site.run("echo >> app.db")


@pytest.mark.parametrize("lines", [3, 100_000])
def test_converted_line_endings_are_put_back_before_the_checks(site, lines):
    site.write({"a": b"same\r\n" * lines + b"old\r\n", "only-converted": b"x\r\n"})
    changes = site.run("sed -i 's/\\r//; s/old/new/' a only-converted")
    assert statuses(changes) == {"a": "modified"}
    for folder in (site.path, site.copy.path):
        assert (folder / "a").read_bytes() == b"same\r\n" * lines + b"new\r\n"


@pytest.mark.parametrize(
    ("old", "new", "restored"),
    [
        (b"a\nb\n", b"a\r\nc\r\n", b"a\nc\n"),
        (b"a\r\nb\nc\r\n", b"a\nb\nnew\nc\nend", b"a\r\nb\nnew\r\nc\r\nend"),
        (b"a\r\nb\r\n", b"a\r\nb\n", b"a\r\nb\n"),
        (b"no ending", b"a\r\n", b"a\r\n"),
        (b"a\r\n", b"no ending", b"no ending"),
    ],
)
def test_line_endings_are_restored_only_after_a_whole_conversion(old, new, restored):
    assert line_endings.restore(old, new) == restored
