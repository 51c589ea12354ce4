"""Success gives the tree that running in place gives, and any failure gives the tree from before."""

import os
import random
import shutil
from collections import Counter
from contextlib import suppress

import pytest

from memind_orchestrator.worker.workspace import Policy, WorkspaceError, index, prepare, unified_diff
from tests.unit.workspace.support import shell, tree

NAMES = ["a", "b", "c d", "é", "x.log", "build"]
JOBS = 25


def random_content(rng):
    # Many contents have one size, so that only a file's times can show an edit.
    return rng.choice(
        [b"", b"%d\n" % rng.randrange(10), b"one\n%d\nend" % rng.randrange(10), b"\0" + rng.randbytes(9)]
    )


def random_path(rng, root):
    """A path that is not behind a link, and more often than not exists."""
    found = tree(root)
    found.pop(".gitignore")
    if found and rng.random() < 0.6:
        return root / rng.choice(sorted(found))
    folders = ["", *(path for path, (mode, _) in found.items() if mode.startswith("d"))]
    return root / rng.choice(sorted(folders)) / rng.choice(NAMES)


def clear(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def operate(root, seed, count):
    """The same seed does the same to equal trees."""
    rng = random.Random(seed)
    for _ in range(count):
        path, other, content = random_path(rng, root), random_path(rng, root), random_content(rng)
        is_file = path.is_file() and not path.is_symlink()
        operation = rng.choice(
            ["write"] * 3 + ["folder"] * 2 + ["hide", "delete", "rename", "mode", "link", "touch"]
        )
        with suppress(OSError):
            if operation == "write":
                if not is_file:
                    clear(path)
                path.write_bytes(content)
            elif operation == "hide" and is_file:
                before = path.stat()
                path.write_bytes(bytes(byte ^ 1 if byte > 32 else byte for byte in path.read_bytes()))
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
            elif operation == "folder":
                clear(path)
                path.mkdir()
                for name in rng.sample(NAMES, rng.randrange(3)):
                    (path / name).write_bytes(content)
            elif operation == "delete":
                clear(path)
            elif operation == "rename":
                path.rename(other)
            elif operation == "mode" and not path.is_symlink():
                path.chmod(rng.choice([0o600, 0o444, 0o755] if is_file else [0o700, 0o750, 0o555, 0o755]))
            elif operation == "link":
                clear(path)
                path.symlink_to(
                    f"{rng.choice(NAMES)}/{rng.choice(NAMES)}" if rng.random() < 0.5 else other.name
                )
            elif operation == "touch" and is_file:
                path.touch()


def as_git_sees(found, paths):
    return {
        path: (mode == "link", mode[3] == "x", content)
        for path, (mode, content) in found.items()
        if path in paths and content is not None
    }


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_random_jobs_on_one_warm_copy(site, seed, rename_support, monkeypatch):
    if seed % 2:  # Every stamp counts as settled at once, as it would between jobs that are far apart.
        monkeypatch.setattr(index, "TICK_NS", 0)
    rng = random.Random(seed)
    twin = site.folder / "in-place"
    twin.mkdir()
    for root in (site.path, twin):
        (root / ".gitignore").write_text("*.log\nbuild/\n")
        operate(root, seed, 20)
    copy_paths, endings = set(), Counter()
    for job in range(JOBS):
        outside, agent, count = rng.random(), rng.random(), rng.randrange(1, 9)
        for root in (site.path, twin):
            operate(root, outside, job % 3)
        if seed % 2:
            shell(site.path, "sleep 0.011")  # One clock tick, at the kernel's slowest setting.
        before = site.tree()
        copy = site.checkout()
        copy_paths.add(copy.path)
        assert tree(copy.path) == before
        operate(copy.path, agent, count)
        ending = rng.choice(["success"] * 4 + ["agent_failed", "check_failed", "refused", "too_large"])
        if ending == "too_large":
            (copy.path / "large").write_bytes(bytes(2000))
            with pytest.raises(WorkspaceError, match="limit"):
                copy.changes(Policy(max_bytes=1000))
        elif ending != "agent_failed":
            changes = copy.changes(Policy())
            checked = ending == "check_failed" or job % 2 == 0
            operate(copy.path, rng.random(), 3 * checked)
            if ending != "check_failed":
                journal = prepare(changes, "job", job)
                if ending == "success":
                    assert journal.apply().unapplied == ()
                    operate(twin, agent, count)
                journal.delete()
            copy.reset(ran_since_changes=checked)
        copy.reset()
        endings[ending, site.tree() != before] += 1
        assert site.tree() == tree(twin)
        assert ending == "success" or site.tree() == before
        assert tree(copy.path).items() <= before.items()
    assert len(copy_paths) == 1
    assert endings["success", True] >= 5


@pytest.mark.parametrize("seed", range(3))
def test_the_diff_of_random_edits_applies_and_names_all_that_it_does_not_show(
    ordinary_site, seed, monkeypatch
):
    site = ordinary_site
    # Git cannot put a file in the place of a folder that still holds a binary file.
    monkeypatch.setitem(
        globals(), "random_content", lambda rng: rng.choice([b"", b"1\n", b"2", b"1\n2\n3\n"])
    )
    site.write({".gitignore": ""})
    operate(site.path, seed, 25)
    site.shell("chmod -R u+w .; find . -type d -empty -delete")
    for job in range(10):
        copy = site.checkout()
        operate(copy.path, seed * 100 + job, 5)
        changes = copy.changes(Policy())
        diff = unified_diff(changes, 2**20)
        for change in changes.without_implied_folders():
            assert change.path.encode() in diff
        if b"diff --git" in diff:
            (site.folder / "patch").write_bytes(diff)
            site.shell("git apply ../patch")
        everything = site.tree().keys() | tree(copy.path).keys()
        assert as_git_sees(site.tree(), everything) == as_git_sees(tree(copy.path), everything)
