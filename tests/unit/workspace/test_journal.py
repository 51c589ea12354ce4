"""A change set lands whole or not at all, and nobody else's edit is lost."""

import itertools
import os
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from memind_orchestrator.worker.workspace import (
    Applied,
    WorkspaceError,
    find_journal,
    journal_steps,
    list_journals,
    prepare,
    renames,
    staging,
)
from tests.unit.workspace.support import Site, shell, tree, write

FILES = {
    "edited": "1\n",
    "deleted": "1\n",
    "file": "1\n",
    "folder/x": "1\n",
    "locked/x": "1\n",
    "mode/x": "1\n",
}
AGENT = """
    echo 2 > edited; rm -r deleted file folder; mkdir -p file new/deep; echo 2 | tee file/y folder added > new/deep/z
    ln -s edited link; chmod 700 mode; chmod u+w locked; echo 2 > locked/x; chmod u-w locked new
"""


class Killed(BaseException):
    pass


def fill(site):
    site.write(FILES)
    site.shell("chmod u-w locked")


def outside_journals(site):
    return {path: found for path, found in site.tree().items() if not path.startswith(".memind-")}


def kill_at_call(patch, number):
    """Raises Killed in place of the `number`th system call that writes, and of every later one."""
    calls = itertools.count()

    def wrap(module, name):
        original = getattr(module, name)

        def call(*arguments, **options):
            if next(calls) >= number:
                raise Killed
            return original(*arguments, **options)

        patch.setattr(module, name, call)

    for name in ("rename", "link", "unlink", "mkdir", "rmdir", "fchmod", "fsync", "pwrite"):
        wrap(os, name)
    wrap(renames, "_renameat2")


def interrupted(number, action):
    with pytest.MonkeyPatch.context() as patch:
        kill_at_call(patch, number)
        try:
            action()
        except Killed:
            return True
    return False


@pytest.mark.parametrize("edited_meanwhile", [False, True])
@pytest.mark.slow
def test_an_apply_killed_at_any_system_call_is_finished_by_another_worker(
    ordinary_site, rename_support, edited_meanwhile
):
    site = ordinary_site
    for number in itertools.count():
        site.path = site.folder / f"site-{number}"
        fill(site)
        prepared = prepare(site.changes(AGENT), "job", 1)
        expected = tree(site.copy.path)
        site.reset()
        if edited_meanwhile:
            site.write({"edited": "owner\n"})
            expected["edited"] = ("-rw-r--r--", b"owner\n")
        was_killed = interrupted(number, prepared.apply)
        found = find_journal(site.path, "job", 1)
        applied = found.apply()
        assert found.apply() == applied
        found.delete()
        assert outside_journals(site) == expected
        if edited_meanwhile:
            assert applied.unapplied == ("edited",)
            assert (site.path / applied.saved_in / "files/edited").read_text() == "2\n"
        else:
            assert applied == Applied() and site.tree() == expected
        if not was_killed:
            break
    assert number > 20


def test_a_prepare_or_delete_killed_at_any_system_call_leaves_only_a_journal_to_delete(site):
    fill(site)
    before, changes = site.tree(), site.changes(AGENT)
    for number in itertools.count():
        was_killed = interrupted(number, lambda: prepare(changes, "job/1-é", 2).delete())
        assert outside_journals(site) == before
        for left in list_journals(site.path):
            assert (left.job_id, left.attempt) == ("job/1-é", 2)
            left.delete()
            left.delete()
        assert site.tree() == before
        if not was_killed:
            break
    assert number > 40


def test_several_workers_may_apply_and_delete_one_journal_at_once(site):
    fill(site)
    prepared = prepare(site.changes(AGENT), "job", 1)
    with ThreadPoolExecutor(4) as workers:
        assert set(workers.map(lambda _: prepared.apply(), range(4))) == {Applied()}
        list(workers.map(lambda _: prepared.delete(), range(4)))
    assert site.tree() == tree(site.copy.path)


@pytest.mark.parametrize(
    ("agent", "owner", "path"),
    [
        ("echo 2 > edited", "echo 3 > edited", "edited"),
        ("echo 2 > edited", "rm edited", "edited"),
        ("rm edited", "echo 3 > edited", "edited"),
        ("chmod +x edited", "echo 3 > edited", "edited"),
        ("chmod 700 edited", "chmod 600 edited", "edited"),
        ("echo 2 > new", "echo 3 > new", "new"),
        ("echo 2 > folder/new", "rm -r folder", "folder/new"),
        ("echo 2 > folder/new", "mv folder ../outside; ln -s ../outside folder", "folder/new"),
        ("rm -r folder; touch folder", "touch folder/new", "folder"),
    ],
)
def test_a_conflict_applies_nothing(ordinary_site, agent, owner, path):
    site = ordinary_site
    fill(site)
    changes = site.changes(f"touch harmless; {agent}")
    site.shell(owner)
    before = site.tree()
    with pytest.raises(WorkspaceError, match=f"'{path}'") as raised:
        prepare(changes, "job", 1)
    assert (raised.value.code, raised.value.retryable) == ("workspace_conflict", True)
    assert site.tree() == before


@pytest.mark.parametrize(
    ("agent", "owner"),
    [
        ("echo 2 > edited", "echo 3 > file"),
        ("echo 2 > edited", "touch edited"),
        ("echo 2 > edited", "cp edited copy; mv copy edited"),
        ("echo 2 > edited", "chmod 600 edited"),
        ("echo 2 | tee edited > new; rm -f deleted", "echo 2 | tee edited > new; rm deleted"),
        ("mkdir -p new; touch new/agent", "mkdir new; touch new/owner"),
        ("rm folder/x; rmdir --ignore-fail-on-non-empty folder", "touch folder/owner"),
    ],
)
def test_changes_that_do_not_conflict_are_merged(ordinary_site, agent, owner):
    site = ordinary_site
    fill(site)
    changes = site.changes(agent)
    site.shell(f"{owner}; cp -a . ../expected; cd ../expected; {agent}")
    site.land(changes)
    assert site.tree() == tree(site.folder / "expected")


def test_edits_made_after_the_commit_are_kept_and_the_agents_versions_saved_aside(site, rename_support):
    site.commit(FILES)
    prepared = prepare(site.changes("echo 2 | tee edited added file > folder/x; rm deleted"), "job", 1)
    site.shell("echo owner | tee edited added > deleted; mv folder ../outside; ln -s ../outside folder")
    applied = prepared.apply()
    prepared.delete()
    assert applied.unapplied == ("added", "deleted", "edited", "folder/x")
    assert site.shell("cat edited added deleted file ../outside/x") == "owner\n" * 3 + "2\n1\n"
    assert shell(site.path / applied.saved_in / "files", "cat edited added folder/x") == "2\n" * 3
    assert "memind" not in site.shell("git status --porcelain")


@pytest.mark.parametrize("agent", ["echo 2 > edited", "rm edited"])
@pytest.mark.parametrize("owner", ["echo owner > edited", "echo owner > next; mv next edited"])
def test_an_edit_between_the_last_check_and_the_rename_is_kept(
    site, rename_support, monkeypatch, agent, owner
):
    fill(site)
    prepared = prepare(site.changes(agent), "job", 1)
    read_version, edits = journal_steps.read_version, [owner]

    def edit_after_reading(folder, name, path):
        version = read_version(folder, name, path)
        if name == "edited" and edits:
            site.shell(edits.pop())
        return version

    monkeypatch.setattr(journal_steps, "read_version", edit_after_reading)
    assert prepared.apply().unapplied == ("edited",)
    assert (site.path / "edited").read_text() == "owner\n"


def test_recovery_puts_back_an_edit_that_the_killed_worker_had_just_displaced(site, monkeypatch):
    fill(site)
    prepared = prepare(site.changes("echo 2 > edited"), "job", 1)
    exchange = renames.exchange

    def edit_exchange_and_die(*arguments):
        site.write({"edited": "owner\n"})
        exchange(*arguments)
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(renames, "exchange", edit_exchange_and_die)
        with pytest.raises(Killed):
            prepared.apply()
    applied = prepared.apply()
    assert site.shell(f"cat edited {applied.saved_in}/files/edited") == "owner\n2\n"


def test_a_file_that_is_open_for_writing_is_not_replaced(site, monkeypatch):
    monkeypatch.setattr(renames, "WRITER_WAIT_SECONDS", 0)
    fill(site)
    changes = site.changes("echo 2 > edited")
    with (site.path / "edited").open("a"), pytest.raises(WorkspaceError, match="is writing 'edited'"):
        prepare(changes, "job", 1)
    prepared = prepare(changes, "job", 1)
    with (site.path / "edited").open("a") as file:
        assert prepared.apply().unapplied == ("edited",)
        file.write("owner\n")
    assert (site.path / "edited").read_text() == "1\nowner\n"


@pytest.mark.parametrize("damage", ["rm staged/*", "for f in staged/*; do echo damaged > $f; done"])
def test_damaged_staged_files_are_reported_and_never_applied(site, rename_support, damage):
    fill(site)
    before, prepared = site.tree(), prepare(site.changes("echo 2 | tee edited > added"), "job", 1)
    shell(site.path / prepared.name, damage)
    assert prepared.apply().unapplied == ("added", "edited")
    assert outside_journals(site) == before


@pytest.mark.parametrize(
    "damage", ["rm journal", "truncate -s 9 journal", "sed -i s,added,../x, journal", "rm -r $PWD"]
)
def test_a_broken_journal_is_refused(ordinary_site, damage):
    prepared = prepare(ordinary_site.changes("touch added"), "job", 1)
    shell(ordinary_site.path / prepared.name, damage)
    with pytest.raises(WorkspaceError) as raised:
        prepared.apply()
    assert raised.value.code == "journal_broken"


def test_a_journal_is_hidden_from_git_is_never_copied_and_does_not_remain(site):
    site.commit(FILES)
    before, prepared = site.tree(), prepare(site.changes("echo 2 > edited"), "job", 1)
    assert site.shell("git --no-optional-locks status --porcelain") == ""
    assert tree(site.checkout().path) == before
    assert (list_journals(site.path), find_journal(site.path, "job", 2)) == ([prepared], None)
    prepared.delete()
    assert site.tree() == before


def test_many_files_are_staged_with_one_sync(ordinary_site):
    ordinary_site.run(f"touch $(seq {staging.MAX_SINGLE_SYNCS + 1})")
    assert ordinary_site.tree() == tree(ordinary_site.copy.path)


def test_a_file_keeps_its_owner_and_a_new_one_gets_its_folders(root_site):
    root_site.write({"d/edited": "1"})
    root_site.shell("chown 1000:1001 d; chmod g+s d; chown 2000:2001 d/edited; chmod 640 d/edited")
    root_site.run(
        "cd d; echo 2 > next; chmod 640 next; mv next edited; mkdir new; touch new/file; ln -s new link"
    )
    assert root_site.shell("cd d; stat -c '%u:%g %a' edited new new/file link").splitlines() == [
        "2000:2001 640",
        "1000:1001 2755",
        "1000:1001 644",
        "1000:1001 777",
    ]


def test_a_file_keeps_its_attributes_and_a_new_one_gets_its_folders_default_acl(site):
    site.write({"d/edited": "1"})
    no_id = 2**32 - 1
    entries = [(0x01, 7, no_id), (0x02, 6, 1234), (0x04, 5, no_id), (0x10, 7, no_id), (0x20, 5, no_id)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(site.path / "d", staging.DEFAULT_ACL, acl)
        os.setxattr(site.path / "d/edited", "user.note", b"kept")
    except OSError:
        pytest.skip("needs extended attributes")
    site.run("echo 2 | tee d/edited > d/new")
    assert os.getxattr(site.path / "d/edited", "user.note") == b"kept"
    assert struct.pack("<HHI", 0x02, 6, 1234) in os.getxattr(site.path / "d/new", staging.ACCESS_ACL)


@pytest.mark.parametrize(
    ("setup", "why"),
    [
        ("chown 0 d", "may not write its folder"),
        ("chown 0 d d/x; chmod 1777 d", "sticky"),
        ("chown 0 d/x", "owner would be lost"),
        ("chown 0 .", "Permission denied"),
        ("chown 0 d/x; chmod g+w d/x", None),
    ],
)
def test_an_ordinary_user_learns_before_the_commit_what_it_may_not_change(
    needs_root, folder, drop_root, setup, why
):
    write(folder, {"real/d/x": "1"})
    shell(folder / "real", f"chown -R 65534:65534 .; {setup}")
    drop_root()
    site = Site(folder)
    site.path = folder / "real"
    before, changes = site.tree(), site.changes("echo 2 > d/x")
    if why:
        with pytest.raises(WorkspaceError, match=why) as raised:
            prepare(changes, "job", 1)
        assert raised.value.code == "workspace_unwritable" and site.tree() == before
    else:
        site.land(changes)
        assert site.shell("cat d/x; stat -c '%g %a' d/x") == "2\n65534 664\n"
    site.reset()


@pytest.mark.parametrize("mounted", ["folder", "folder/x"])
def test_a_mount_point_is_found_before_the_commit(root_site, mount, mounted):
    fill(root_site)
    mount(root_site.path / mounted, "--bind", root_site.path / mounted)
    with pytest.raises(WorkspaceError, match=r"folder/x.*another mount") as raised:
        root_site.run("echo 2 > folder/x")
    assert raised.value.code == "workspace_unwritable"


def test_a_full_workspace_disk_fails_before_the_commit_and_cannot_stop_an_apply(root_site, mount):
    site = root_site
    mount(site.path, "-t", "tmpfs", "-o", "size=256k", "tmpfs")
    fill(site)
    before = site.tree()
    with pytest.raises(WorkspaceError, match=r"'large'.*No space left") as raised:
        site.run("echo 2 > edited; seq 100000 > large")
    assert (raised.value.code, site.tree()) == ("disk_full", before)
    prepared = prepare(site.changes(AGENT), "job", 1)
    site.shell("cat /dev/zero > filler || true")
    assert prepared.apply() == Applied()
    prepared.delete()
    (site.path / "filler").unlink()
    assert site.tree() == tree(site.copy.path)


def test_an_edit_made_while_files_are_being_staged_is_still_a_conflict(ordinary_site, monkeypatch):
    site = ordinary_site
    fill(site)
    changes = site.changes("echo 2 | tee edited > added")
    monkeypatch.setattr(staging, "sync_staged", lambda *_: site.shell("echo owner | tee edited > added"))
    with pytest.raises(WorkspaceError, match="'added', 'edited'"):
        prepare(changes, "job", 1)
    assert list_journals(site.path) == []
