import json

import pytest

from memind_schemas.errors import SetupError
from tests.agents.scripted_model import say


def edit(name, old, new):
    return f"{name}\n```\n<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n```\n"


async def test_it_edits_and_creates_files_without_touching_git(run, aider, model, worker_fixture):
    git_files = [worker_fixture.workspace / ".git" / name for name in ("index", "config")]
    before = [path.read_bytes() for path in git_files]
    model.script = [say(edit("a.txt", "old\n", "new\n") + edit("b.txt", "", "made\n"))]
    ending = await run(aider, "Change a.txt.")
    assert ending.outcome == "succeeded"
    assert "-old\n+new\n" in ending.diff
    assert "+made\n" in ending.diff
    assert sorted(path.name for path in worker_fixture.workspace.iterdir()) == [".git", "a.txt", "b.txt"]
    assert [path.read_bytes() for path in git_files] == before


async def test_the_model_learns_of_files_that_the_instruction_does_not_name(
    run, aider, model, worker_fixture
):
    worker_fixture.commit({"shop.py": "def checkout_total():\n    return 1\n"})
    model.script = [say("Show me shop.py"), say(edit("shop.py", "    return 1\n", "    return 2\n"))]
    ending = await run(aider, "Double the total.")
    assert "shop.py" in json.dumps(model.requests[0])
    assert ending.outcome == "succeeded"
    assert ending.diff.count("diff --git") == 1
    assert "+    return 2\n" in ending.diff


async def test_a_failing_model_fails_the_job(run, aider, model):
    model.script = [500]
    aider.table["max_failed_calls"] = 2  # or Aider retries for over a minute
    ending = await run(aider, "Change a.txt.")
    assert (ending.outcome, ending.error_code, ending.diff) == ("failed", "model_failed", "")


@pytest.mark.parametrize(
    ("edit_format", "name"),
    [("whole", "a.txt"), ("editor-whole", "")],  # `whole` is its default for a model that it does not know
)
async def test_a_whole_file_that_aider_drops_fails_the_job(
    run, aider, model, worker_fixture, edit_format, name
):
    aider.table["edit_format"] = edit_format
    worker_fixture.commit({"b.txt": "old\n"})
    model.script = [say(f"{name}\n```\nnew\n```\nI also need b.txt for this."), say("b.txt\n```\nnew\n```\n")]
    ending = await run(aider, "Change a.txt.")
    assert ending.error_code == "edit_failed"
    assert "dropped the model's edits to a.txt\n" in ending.log


@pytest.mark.parametrize(
    "table", [{"edit_format": "patch"}, {"model_settings": {"edit_format": "architect"}}]
)
async def test_a_format_in_which_a_dropped_edit_would_go_unseen_is_refused(aider, worker_fixture, table):
    del aider.table["edit_format"]
    with pytest.raises(SetupError, match="set edit_format to one of diff"):
        worker_fixture.configure("aider", **aider.table | table)


@pytest.mark.parametrize(
    ("edited_next", "code"),
    [([], "edit_failed"), (["b.txt"], "edit_failed"), (["a.txt", "b.txt"], None)],
    ids=str,
)
async def test_an_edit_that_aider_drops_is_sent_again_or_fails_the_job(
    run, aider, model, worker_fixture, edited_next, code
):
    worker_fixture.commit({"b.txt": "old\n"})
    model.script = [
        say(edit("a.txt", "old\n", "new\n") + "I also need b.txt for this."),
        say("".join(edit(name, "old\n", "new\n") for name in edited_next) + "That is all."),
    ]
    assert (await run(aider, "Change a.txt.")).error_code == code
    assert {path.read_text() for path in worker_fixture.workspace.glob("*.txt")} == {
        "old\n" if code else "new\n"
    }


async def test_it_changes_one_line_of_a_crlf_file_in_a_linked_worktree(run, aider, model, worker_fixture):
    worker_fixture.commit({"a.txt": "first\r\nold\r\nlast\r\n"})
    main = worker_fixture.workspace.rename(worker_fixture.folder / "main")
    worker_fixture.git("worktree", "add", str(worker_fixture.workspace), cwd=main)
    model.script = [say(edit("a.txt", "old\n", "new\n"))]
    assert (await run(aider, "Change a.txt.")).outcome == "succeeded"
    assert (worker_fixture.workspace / "a.txt").read_bytes() == b"first\r\nnew\r\nlast\r\n"
    assert worker_fixture.git("status", "--porcelain", "--ignored") == " M a.txt\n"


async def test_edits_that_never_apply_fail_the_job(run, aider, model):
    model.script = [say(edit("a.txt", "absent\n", "new\n"))]
    assert (await run(aider, "Change a.txt.")).error_code == "edit_failed"


async def test_neither_instruction_nor_workspace_config_runs_a_command(run, aider, model, worker_fixture):
    worker_fixture.commit(
        {
            ".aider.conf.yml": "load: commands\n",
            ".env": "AIDER_LOAD=commands\n",
            "commands": "/run touch ran\n",
        }
    )
    worker_fixture.git("config", "core.fsmonitor", "touch ran")
    model.script = [say(edit("b.txt", "", "made\n") + "```bash\ntouch ran\n```\n")]
    ending = await run(aider, "/run touch ran")
    assert ending.outcome == "succeeded"
    assert "/run touch ran" in model.requests[0]["messages"][-1]["content"]
    assert not (worker_fixture.workspace / "ran").exists()


async def test_a_workspace_that_is_no_repository_is_refused(run, aider, worker_fixture):
    (worker_fixture.workspace / ".git").rename(worker_fixture.folder / "moved")
    assert (await run(aider, "Change a.txt.")).error_code == "not_a_repository"
