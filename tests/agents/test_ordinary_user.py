"""With a worker that has no privileges, each agent's work lands whole or not at all, and a plan's servers work."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.agents.conftest import AGENTS
from tests.agents.mcp_servers import installed_server
from tests.agents.scripted_model import HANG, call, say
from tests.agents.test_aider import edit
from tests.agents.test_openhands import FINISH, terminal
from tests.integration.plans.plan_fixture import PlanFixture
from tests.integration.worker.worker_fixture import tree
from tests.unit.plan import given

USER = os.geteuid() or 65534
# The reply that edits a.txt, and the one that ends the task. Aider asks again only after an edit that fails.
REPLIES = {
    "aider": (say(edit("a.txt", "old\n", "new\n") + edit("a.txt", "absent\n", "x\n")), say("Done.")),
    "openhands": (terminal("echo new > a.txt"), FINISH),
    "goose_acp": (call("shell", command="echo new > a.txt"), say("Done.")),
}
ENDINGS = {
    "lands": ("succeeded", None),
    "fails": ("failed", "model_unauthorized"),
    "is cancelled": ("cancelled", "cancel_requested"),
    "breaks a check": ("failed", "verify_failed"),
}


def as_nobody(command, folder):
    """A script that runs `command` as `nobody`, in a mount namespace of its own.

    Python and the agents may be installed in root's home, which is private. There it holds only those.
    """
    home, shown = Path.home(), folder / "shown"
    pythons = [python.resolve().parents[1] for python in AGENTS.glob("*/bin/python")]
    needed = {Path(sys.base_prefix), Path(sys.prefix), Path(__file__).parents[2], AGENTS, *pythons}
    shown.mkdir()
    steps = []
    for path in sorted(path for path in needed if home in path.parents):
        (shown / path.relative_to(home)).mkdir(parents=True, exist_ok=True)
        steps.append(["mount", "--bind", path, shown / path.relative_to(home)])
    steps.append(["mount", "--rbind", shown, home])
    drop = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
    steps.append(["exec", *drop, "env", f"HOME={folder}", command])
    inner = "; ".join(shlex.join(map(str, step)) for step in steps) + ' "$@"'
    script = folder / "as-nobody"
    script.write_text(f'#!/bin/sh\nexec unshare --mount sh -ec {shlex.quote(inner)} - "$@"\n')
    script.chmod(0o755)
    return script


@pytest.fixture
def worker_fixture(stack, admin, monkeypatch):
    with tempfile.TemporaryDirectory() as name:  # pytest's own folder is private too
        folder = Path(name)
        worker_fixture = PlanFixture(folder, admin)
        worker_fixture.commit({"a.txt": "old\n"})
        if os.geteuid() == 0:
            monkeypatch.setattr(stack, "command", as_nobody(stack.command, folder))
            subprocess.run(["chown", "-R", f"{USER}:{USER}", folder], check=True)
        monkeypatch.setenv("HOME", name)  # A container has no data directory in it.
        monkeypatch.delenv("XDG_DATA_HOME", raising=False)
        yield worker_fixture


@pytest.fixture(params=REPLIES)
def agent(request):
    return request.getfixturevalue(request.param), *REPLIES[request.param]


@pytest.mark.parametrize(
    ("confinement", "fate"),
    [*(("bubblewrap", fate) for fate in ENDINGS), ("container", "lands"), ("container", "is cancelled")],
)
async def test_an_edit_lands_or_leaves_nothing(run, agent, model, worker_fixture, confinement, fate):
    agent, editing, finishing = agent
    model.script = [editing, {"fails": 401, "is cancelled": HANG}.get(fate, finishing)]
    worker_fixture.confinement = confinement
    wanted = "old" if fate == "breaks a check" else "new"
    worker_fixture.rules["verify"] = [["sh", "-c", f"test $(id -u) = {USER} && grep {wanted} a.txt"]]
    expected = tree(worker_fixture.workspace)
    if fate == "lands":
        expected["a.txt"] = (expected["a.txt"][0], b"new\n")

    cancel_when = (lambda: len(model.requests) > 1) if fate == "is cancelled" else None
    ending = await run(agent, "Change a.txt.", cancel_when)

    assert (ending.outcome, ending.error_code) == ENDINGS[fate]
    assert "-old\n+new\n" in ending.diff
    assert tree(worker_fixture.workspace) == expected
    assert (worker_fixture.workspace / "a.txt").stat().st_uid == USER
    assert ending.result.native_may_run == (ending.outcome == "failed")
    assert (ending.held, worker_fixture.processes()) == (False, [])


async def test_sandboxed_servers_change_a_file_and_commit_it(stack, worker_fixture):
    site = worker_fixture
    site.serve(
        mcp={
            "fs": {"program": installed_server("filesystem"), "args": ["{workspace}"]},
            "git": {"program": installed_server("git"), "writable_git": True},
        }
    )
    imported = stack.cli("catalogue", "import", "-c", site.file)
    assert imported.returncode == 0, imported.stderr
    async with stack.worker(site.file, XDG_CACHE_HOME=str(site.folder / ".cache")):
        run = await site.start(
            given.call("write", "fs.write_file", {"path": "a.txt", "content": "new\n"}),
            given.call("add", "git.git_add", {"repo_path": ".", "files": ["a.txt"]}),
            given.call("commit", "git.git_commit", {"repo_path": ".", "message": "Change"}),
        )
        assert await site.outcome(run) == ("succeeded", None)
    assert site.git("-c", "safe.directory=*", "show", "HEAD:a.txt") == "new\n"
    assert {path.lstat().st_uid for path in site.workspace.rglob("*")} == {USER}
