import json

import pytest

from tests.agents.scripted_model import HANG, say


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


@pytest.mark.parametrize(("status", "code"), [(401, "model_unauthorized"), (500, "model_failed")])
async def test_a_model_failure_fails_the_job(run, aider, model, status, code):
    model.script = [status]
    aider.table["max_failed_calls"] = 2  # or Aider retries a 500 for over a minute
    ending = await run(aider, "Change a.txt.")
    assert (ending.outcome, ending.error_code, ending.diff) == ("failed", code, "")


async def test_edits_that_never_apply_fail_the_job(run, aider, model):
    model.script = [say(edit("a.txt", "absent\n", "new\n"))]
    assert (await run(aider, "Change a.txt.")).error_code == "edit_failed"


async def test_it_is_cancelled_cleanly(run, aider, model, worker_fixture):
    model.script = [HANG]
    ending = await run(aider, "Change a.txt.", cancel_when=lambda: model.requests)
    assert (ending.outcome, ending.held, ending.diff) == ("cancelled", False, "")
    assert worker_fixture.processes() == []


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
