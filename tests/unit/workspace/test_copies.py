"""A working copy is private, kept warm, and cleaned or deleted after every attempt."""

import os
import subprocess
import sys
import time
from threading import Event

import pytest

from memind_orchestrator.worker.workspace import (
    Policy,
    Stopped,
    WorkingCopies,
    WorkspaceError,
    copies,
    index,
    mirror,
    storage_id,
    working_copy,
)
from tests.unit.workspace.support import Site, shell, statuses, tree, write


def slots(site):
    return sorted(path.name for path in (site.root / "copies").iterdir())


def test_the_copy_has_ignored_files_and_git_and_shares_no_inode(site):
    site.commit({".gitignore": "*.log\n", "a": "a\n"})
    site.write({"x.log": "x\n", os.fsdecode(b"latin\xe9"): "x"})
    copy = site.checkout()
    assert tree(copy.path) == site.tree()
    assert (copy.path / "a").stat().st_nlink == 1
    assert (copy.path / "a").stat().st_mtime_ns == (site.path / "a").stat().st_mtime_ns


def test_a_warm_checkout_copies_only_what_changed(site, monkeypatch):
    monkeypatch.setattr(index, "TICK_NS", 0)
    site.write({"same": "1", "d/same": "1", "d/edited": "1", "spoilt": "1"})
    site.changes("echo 2 > spoilt")
    site.write({"d/edited": "22"})
    copied, copy_file = [], mirror.Mirror._copy_file
    monkeypatch.setattr(
        mirror.Mirror, "_copy_file", lambda *given: copied.append(given[1]) or copy_file(*given)
    )
    assert tree(site.checkout().path) == site.tree()
    assert sorted(copied) == ["d/edited", "spoilt"]


def test_an_edit_in_the_same_clock_tick_as_the_copy_is_not_missed(site, monkeypatch):
    # Newer kernels give such an edit a later time, so the file system's clock is frozen here.
    monkeypatch.setattr(index, "_stamped_fields", lambda status: (status.st_ino, status.st_size))
    monkeypatch.setattr(index, "TICK_NS", 3600 * 10**9)
    site.write({"a": "1"})
    site.checkout()
    site.write({"a": "2"})
    assert (site.checkout().path / "a").read_text() == "2"


def test_files_that_vanish_from_an_idle_copy_are_not_the_next_agents_deletions(site, monkeypatch):
    monkeypatch.setattr(index, "TICK_NS", 0)
    site.write({"a": "1", "d/b": "1", "e/c": "1"})
    copy = site.checkout()
    copy.reset()
    shell(copy.path, "rm -r d e/c")
    assert site.changes("true").changes == []
    assert tree(copy.path) == site.tree()


def test_a_reset_leaves_nothing_of_the_agents_or_the_checks_work(site):
    site.write({"a": "a\n", "d/b": "b\n"})
    site.changes("echo discarded | tee a d/new > ../beside")
    shell(site.copy.path, "echo discarded > from-check")
    site.reset()
    assert b"discarded" not in site.kept_bytes()


def test_content_deleted_from_the_workspace_leaves_the_copy_at_the_next_checkout(site):
    site.write({"a": "erased", "d/b": "erased"})
    site.checkout()
    site.shell("rm -r a d")
    site.checkout()
    assert b"erased" not in site.kept_bytes()


@pytest.mark.slow
def test_a_reset_copes_with_closed_folders_deep_trees_and_links(site):
    write(site.folder, {"outside/keep": "x"})
    site.write({"d/e/f": "x", "g/h": "x"})
    copy = site.checkout()
    fd = os.open(copy.path, os.O_RDONLY)
    for _ in range(3000):
        os.mkdir("deep", dir_fd=fd)
        above, fd = fd, os.open("deep", os.O_RDONLY, dir_fd=fd)
        os.close(above)
    os.close(fd)
    with pytest.raises(WorkspaceError, match="in one path"):
        copy.changes(Policy())
    shell(
        copy.path, f"rm -r g; ln -s {site.folder}/outside g; mkdir -p n/m; touch n/m/x; chmod 0 n/m n d/e d ."
    )
    assert site.checkout().path == copy.path
    assert tree(copy.path) == site.tree()
    assert (site.folder / "outside/keep").exists()


def test_a_copy_that_the_agent_replaced_by_a_link_is_not_followed(site):
    site.write({"a": "a"})
    before = site.tree()
    with pytest.raises(WorkspaceError):
        site.changes(f"cd ..; rm -r site; ln -s {site.path} site")
    assert tree(site.checkout().path) == site.tree() == before


def test_a_killed_workers_copy_is_swept_and_never_reused(folder):
    site = Site(folder)
    site.write({"a": "a"})
    script = f"""
import os, pathlib
from memind_orchestrator.worker.workspace import WorkingCopies
copy = WorkingCopies(pathlib.Path({str(site.root)!r}), 0).checkout("site", pathlib.Path({str(site.path)!r}))
(copy.path / "a").write_text("discarded")
print(copy.path, end="", flush=True)
os._exit(0)
"""
    dirty = subprocess.check_output([sys.executable, "-c", script], text=True)
    copy = site.checkout()
    assert str(copy.path) != dirty and tree(copy.path) == site.tree()
    copy.reset()
    subprocess.check_output([sys.executable, "-c", script])
    site.copies.sweep()
    assert sorted(tree(site.root)) == ["copies", "trash"]


def test_an_abandoned_copys_path_is_never_reused_and_late_writes_are_swept(site):
    site.write({"a": "a"})
    abandoned = site.checkout()
    write(abandoned.path, {"a": "discarded"})
    abandoned.abandon()
    write(abandoned.path, {"late": "discarded"})
    copy = site.checkout()
    assert copy.path != abandoned.path and tree(copy.path) == site.tree()
    copy.reset()
    write(abandoned.path, {"later": "discarded"})
    site.copies.sweep()
    assert b"discarded" not in site.kept_bytes()
    assert site.checkout().path == copy.path


def test_a_copy_in_use_is_neither_shared_nor_swept(site, monkeypatch):
    monkeypatch.setattr(copies, "BUSY_WAIT_SECONDS", 0)
    site.write({"a": "a"})
    first = site.checkout()
    other_worker = WorkingCopies(site.root, 0)
    second = other_worker.checkout("site", site.path)
    assert second.path != first.path
    second.reset()
    other_worker.sweep()
    assert first.path.exists() and not second.path.exists()


def test_a_sweep_deletes_copies_of_vanished_workspaces_and_then_the_least_recently_used(site):
    kept = {}
    for alias in ("old", "middle", "new", "gone", "old"):
        if alias not in kept:
            write(site.folder, {f"{alias}/data": b"\0x" * 50_000})
        copy = site.copies.checkout(alias, site.folder / alias)
        copy.reset()
        kept[alias] = copy.path
    shell(site.folder, "rm -r gone")
    WorkingCopies(site.root, 250_000).sweep()
    assert {alias for alias, path in kept.items() if path.exists()} == {"new", "old"}


def test_a_copy_is_not_trusted_after_a_reboot(site, monkeypatch):
    before = site.checkout().path
    monkeypatch.setattr(working_copy, "_boot_id", lambda: "another")
    assert site.checkout().path != before


def test_a_stopped_checkout_releases_the_copy_and_the_next_one_completes_it(site, monkeypatch):
    site.write({f"d{folder}/{name}": "x" for folder in range(3) for name in range(3)})
    stop, copied, copy_file = Event(), [], mirror.Mirror._copy_file

    def count(*arguments):
        result = copy_file(*arguments)
        copied.append(arguments[1])
        if len(copied) == 4:
            stop.set()
        return result

    monkeypatch.setattr(mirror.Mirror, "_copy_file", count)
    with pytest.raises(Stopped):
        site.checkout(stop=stop)
    assert len(copied) == 4
    assert tree(site.checkout().path) == site.tree()
    assert len(slots(site)) == 1


def test_special_files_are_not_copied_and_a_fifo_named_gitignore_is_not_read(site):
    site.shell("mkfifo .gitignore; mkdir d; mkfifo d/pipe")
    changes = site.run("test ! -e .gitignore; rm -r d; echo a > a; mkfifo new")
    assert changes.withheld == {"new": "special_file"}
    assert sorted(site.tree()) == [".gitignore", "a", "d", "d/pipe"]


def test_the_workers_umask_changes_no_mode(site):
    site.shell("mkdir -m 775 d; touch d/a; chmod 666 d/a")
    os.umask(0o077)
    site.run("umask 002; mkdir e; touch e/b")
    assert site.shell("stat -c %a d d/a e e/b").split() == ["775", "666", "775", "664"]
    assert site.tree() == tree(site.copy.path)


def test_a_sparse_file_stays_sparse(site):
    site.shell("truncate -s 20M sparse; echo end >> sparse; truncate -s 30M sparse")
    copy = site.checkout()
    assert (copy.path / "sparse").stat().st_blocks * 512 < 2**21
    shell(copy.path, f"cmp sparse {site.path}/sparse")


@pytest.mark.parametrize("closed", ["d", "d/file"])
def test_an_unreadable_path_in_the_workspace_is_named(ordinary_site, closed):
    site = ordinary_site
    site.write({"d/file": "x"})
    site.shell(f"chmod 0 {closed}")
    with pytest.raises(WorkspaceError, match=f"site/{closed}'.*Permission denied") as raised:
        site.checkout()
    assert (raised.value.code, raised.value.retryable) == ("unreadable_file", False)
    site.shell(f"chmod 700 {closed}")
    assert tree(site.checkout().path) == site.tree()


def test_a_full_disk_evicts_idle_copies_and_then_fails_leaving_nothing(root_site, mount):
    site = root_site
    mount(site.root, "-t", "tmpfs", "-o", "size=1m", "tmpfs")
    write(site.folder, {"other/data": b"\0x" * 300_000})
    idle = site.copies.checkout("other", site.folder / "other")
    idle.reset()
    site.write({"data": b"\0x" * 300_000})
    assert tree(site.checkout().path) == site.tree() and not idle.path.exists()
    site.write({"more": b"\0x" * 300_000})
    with pytest.raises(WorkspaceError, match="No space left") as raised:
        site.checkout()
    assert (raised.value.code, raised.value.retryable) == ("disk_full", True)
    assert slots(site) == []


def test_read_only_folders_are_left_to_the_sandbox_and_copied_without_one(site):
    site.write({"data/big/file": "x", "a": "a"})
    before = site.tree()
    copy = site.checkout(read_only=["data/big/", "missing"], mounted=True)
    assert copy.mounts == [site.path / "data/big"] and not any((copy.path / "data/big").iterdir())
    shell(copy.path, "rm -r data")
    assert site.land(copy.changes(Policy())).withheld == {"data/big": "read_only"}
    assert site.tree() == before
    copy = site.checkout(read_only=["data/big"])
    assert copy.mounts == [] and tree(copy.path) == before


def test_a_link_into_the_workspace_leads_into_the_copy_unless_the_copy_is_mounted_there(site):
    site.write({"d/a": "old\n"})
    site.shell(f"ln -s site ../alias; ln -s $PWD/d direct; ln -s {site.folder}/alias/d indirect")
    changes = site.changes("echo 1 > direct/a; echo 2 >> indirect/a; mv direct moved; ln -s $PWD/d/a new")
    assert (site.path / "d/a").read_text() == "old\n"
    assert statuses(site.land(changes)) == {
        "d/a": "modified",
        "direct": "deleted",
        "moved": "added",
        "new": "added",
    }
    assert [(site.path / name).readlink() for name in ("moved", "new")] == [
        site.path / "d",
        site.path / "d/a",
    ]
    assert tree(site.checkout(mounted=True).path) == site.tree()


def test_the_copy_can_keep_owners_and_never_keeps_a_setuid_bit(root_site):
    root_site.write({"d/a": "a"})
    root_site.shell("chown -R 1234:1235 .; chmod 4755 d/a")
    copy = root_site.checkout(keep_owners=True)
    assert shell(copy.path, "stat -c '%u:%g %a' . d d/a") == "1234:1235 755\n" * 3
    assert copy.changes(Policy()).changes == []


def test_a_storage_id_follows_the_folder_and_not_its_path_or_contents(site):
    before = storage_id(site.path)
    site.write({"a": "a"})
    shell(site.folder, "cp -a site twin; mv site moved")
    assert storage_id(site.folder / "moved") == before != storage_id(site.folder / "twin")
    inode, _, birth = before.partition("-")
    assert int(inode, 16) == (site.folder / "moved").stat().st_ino
    assert not birth or abs(int(birth, 16) - time.time_ns()) < 600 * 10**9
