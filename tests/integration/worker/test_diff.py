"""The diff shows what the job changed, and nothing else."""

import re

import pytest

from tests.integration.worker.worker_fixture import artifact


def changed(result):
    return re.findall(r"^diff --git a/(.*) b/", artifact(result, "diff"), re.MULTILINE)


@pytest.mark.parametrize("repository", [True, False])
async def test_new_edited_and_deleted_files_show_and_earlier_changes_do_not(worker_fixture, repository):
    (worker_fixture.commit if repository else worker_fixture.write)(
        {"edited": "one\n", "deleted": "x\n", "dirty": "x\n"}
    )
    worker_fixture.write({"edited": "one\ntwo\n", "dirty": "y\n", "untracked": "z\n"})
    result = await worker_fixture.shell("echo three >> edited; rm deleted; mkdir d; echo new > 'd/né w'")
    assert changed(result) == ["d/né w", "deleted", "edited"]
    assert " two\n+three\n" in artifact(result, "diff")


async def test_a_job_that_changes_nothing_has_no_artifacts(worker_fixture):
    worker_fixture.commit({"a": "a\n"})
    result = await worker_fixture.shell("touch a")
    assert (result.outcome, result.artifacts) == ("succeeded", ())


async def test_the_diff_applies_to_the_workspace_as_it_was(worker_fixture):
    worker_fixture.commit(
        {"a": "one\r\n", "file": "x\n", "folder/x": "x\n", ".gitattributes": "* text -diff\n"}
    )
    script = "printf 'two\\r\\n' > a; chmod +x a; rm -r file folder; mkdir file; echo y | tee file/y > folder"
    (worker_fixture.folder / "patch").write_bytes(
        artifact(await worker_fixture.shell(script), "diff").encode()
    )
    worker_fixture.git("apply", "--reverse", str(worker_fixture.folder / "patch"))
    assert worker_fixture.git("status", "--porcelain") == ""


async def test_the_repository_is_not_written(worker_fixture):
    def contents():
        return {
            path: path.read_bytes()
            for path in (worker_fixture.workspace / ".git").rglob("*")
            if path.is_file()
        }

    worker_fixture.commit({"a": "a\n"})
    before = contents()
    assert changed(await worker_fixture.shell("echo b > a; echo c > c")) == ["a", "c"]
    assert contents() == before


async def test_git_settings_that_the_job_wrote_run_nothing(worker_fixture):
    worker_fixture.commit({"a": "a\n"})
    ran = worker_fixture.folder / "ran"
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
    assert changed(await worker_fixture.shell(script, {"writable_git": True})) == [
        ".gitattributes",
        "a",
        "nested/n",
    ]
    assert not ran.exists()


async def test_ignored_files_are_left_out_unless_tracked(worker_fixture):
    worker_fixture.commit({".gitignore": "*.log\n", "tracked.log": "a\n"})
    assert changed(await worker_fixture.shell("echo b | tee tracked.log > other.log")) == ["tracked.log"]


async def test_changing_the_ignore_rules_neither_hides_an_edit_nor_reveals_a_file(worker_fixture):
    worker_fixture.write(
        {".gitignore": ".env\nvendor/\n", ".env": "private\n", "vendor/x": "x\n", "a": "a\n"}
    )
    assert changed(await worker_fixture.shell("echo a > .gitignore; echo b > a")) == [".gitignore", "a"]


async def test_links_are_not_followed_and_pipes_are_not_read(worker_fixture):
    (worker_fixture.folder / "outside").mkdir()
    (worker_fixture.folder / "outside" / "x").write_text("private\n")
    worker_fixture.write({"folder/x": "x\n", "pipe": "x\n"})
    result = await worker_fixture.shell(
        f"rm -r folder pipe; ln -s {worker_fixture.folder}/outside folder; mkfifo pipe"
    )
    assert result.error_code == "link_leaves_workspace"
    assert "private" not in artifact(result, "diff")
    assert (worker_fixture.workspace / "folder/x").read_text() == "x\n"
    result = await worker_fixture.shell("rm pipe; mkfifo pipe")
    assert changed(result) == ["pipe"]
    assert "'pipe' (special_file)" in artifact(result, "log")


async def test_a_file_that_does_not_fit_in_the_diff_is_only_named(worker_fixture):
    result = await worker_fixture.shell("seq 1500000 > long; truncate -s 20M huge; echo a > short")
    diff = artifact(result, "diff")
    assert len(diff) <= 4 * 1024 * 1024
    assert "the diff would be too long: 'long'\n" in diff
    assert "binary or too large: 'huge'\n" in diff
    assert changed(result) == ["short"]


async def test_the_operator_can_turn_the_diff_off(worker_fixture):
    assert (await worker_fixture.shell("echo a > a", {"diff": False})).artifacts == ()
