"""The diff shows what the job changed, and nothing else."""

import re

import pytest

from tests.integration.worker.rig import artifact


def changed(result):
    return re.findall(r"^diff --git a/(.*) b/", artifact(result, "diff"), re.MULTILINE)


@pytest.mark.parametrize("repository", [True, False])
async def test_new_edited_and_deleted_files_show_and_earlier_changes_do_not(rig, repository):
    (rig.commit if repository else rig.write)({"edited": "one\n", "deleted": "x\n", "dirty": "x\n"})
    rig.write({"edited": "one\ntwo\n", "dirty": "y\n", "untracked": "z\n"})
    result = await rig.shell("echo three >> edited; rm deleted; mkdir d; echo new > 'd/né w'")
    assert changed(result) == ["d/né w", "deleted", "edited"]
    assert " two\n+three\n" in artifact(result, "diff")


async def test_a_job_that_changes_nothing_has_no_artifacts(rig):
    rig.commit({"a": "a\n"})
    result = await rig.shell("touch a")
    assert (result.outcome, result.artifacts) == ("succeeded", ())


async def test_the_diff_applies_to_the_workspace_as_it_was(rig):
    rig.commit({"a": "one\r\n", "file": "x\n", "folder/x": "x\n", ".gitattributes": "* text -diff\n"})
    script = "printf 'two\\r\\n' > a; chmod +x a; rm -r file folder; mkdir file; echo y | tee file/y > folder"
    (rig.folder / "patch").write_bytes(artifact(await rig.shell(script), "diff").encode())
    rig.git("apply", "--reverse", str(rig.folder / "patch"))
    assert rig.git("status", "--porcelain") == ""


async def test_the_repository_is_not_written(rig):
    def contents():
        return {path: path.read_bytes() for path in (rig.workspace / ".git").rglob("*") if path.is_file()}

    rig.commit({"a": "a\n"})
    before = contents()
    assert changed(await rig.shell("echo b > a; echo c > c")) == ["a", "c"]
    assert contents() == before


async def test_git_settings_that_the_job_wrote_run_nothing(rig):
    rig.commit({"a": "a\n"})
    ran = rig.folder / "ran"
    script = f"""
        git init -q nested; echo n > nested/n
        for repository in . nested; do
          for key in core.fsmonitor filter.x.clean diff.x.textconv diff.x.command diff.external; do
            git -C $repository config $key 'touch {ran}'
          done
          printf '#!/bin/sh\\ntouch {ran}\\n' > $repository/.git/hooks/post-index-change
          chmod +x $repository/.git/hooks/post-index-change
        done
        echo '* filter=x diff=x' > .gitattributes; echo b > a
    """
    assert changed(await rig.shell(script, {"writable_git": True})) == [".gitattributes", "a", "nested/n"]
    assert not ran.exists()


async def test_ignored_files_are_left_out_unless_tracked(rig):
    rig.commit({".gitignore": "*.log\n", "tracked.log": "a\n"})
    assert changed(await rig.shell("echo b | tee tracked.log > other.log")) == ["tracked.log"]


async def test_changing_the_ignore_rules_neither_hides_an_edit_nor_reveals_a_file(rig):
    rig.write({".gitignore": ".env\nvendor/\n", ".env": "private\n", "vendor/x": "x\n", "a": "a\n"})
    assert changed(await rig.shell("echo a > .gitignore; echo b > a")) == [".gitignore", "a"]


async def test_links_are_not_followed_and_pipes_are_not_read(rig):
    (rig.folder / "outside").mkdir()
    (rig.folder / "outside" / "x").write_text("private\n")
    rig.write({"folder/x": "x\n", "pipe": "x\n"})
    result = await rig.shell(f"rm -r folder pipe; ln -s {rig.folder}/outside folder; mkfifo pipe")
    assert changed(result) == ["folder", "folder/x", "pipe"]
    assert "private" not in artifact(result, "diff")


async def test_a_large_diff_is_cut_and_a_huge_file_is_only_named(rig):
    result = await rig.shell("seq 1500000 > long; truncate -s 1G huge")
    diff = artifact(result, "diff")
    assert len(diff) <= 4 * 1024 * 1024
    assert diff.startswith("[worker] changed, but too large or unreadable to show: 'huge'\n")
    assert diff.endswith("[worker] cut here: the diff is over 4 MiB\n")


async def test_the_operator_can_turn_the_diff_off(rig):
    assert (await rig.shell("echo a > a", {"diff": False})).artifacts == ()
