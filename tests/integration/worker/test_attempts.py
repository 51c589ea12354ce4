"""An attempt works on a copy: it is checked there, and lands whole or not at all."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from memind_orchestrator.worker import pipeline
from memind_orchestrator.worker.adapter_runner import AdapterRunner
from memind_orchestrator.worker.checks import script_patterns
from memind_orchestrator.worker.pipeline import Guarantees
from memind_schemas.errors import SetupError
from memind_schemas.plan.catalogue import ToolSandbox
from tests.integration.worker.worker_fixture import artifact, start_at_once, tree

FILES = {"edited": "old\n", "deleted": "old\n"}
EDIT = "echo new > edited; rm deleted; echo new > added"
WAIT = "touch started; until [ -e go ]; do sleep 0.01; done; rm started go"


@pytest.fixture
def site(each_confinement):
    each_confinement.commit(FILES)
    return each_confinement


async def test_a_success_lands_and_leaves_nothing_else(site):
    assert (await site.shell(EDIT)).outcome == "succeeded"
    assert site.git("status", "--porcelain", "--ignored") == " D deleted\n M edited\n?? added\n"


async def test_a_failure_leaves_the_workspace_and_the_next_job_untouched(site):
    before = tree(site.workspace)
    failed = await site.shell(f"{EDIT}; exit 1")
    assert "+new" in artifact(failed, "diff")
    assert tree(site.workspace) == before
    assert site.in_copies("added") == []
    assert artifact(await site.shell("ls; cat edited"), "log") == "deleted\nedited\nold\n"


async def test_a_stopped_job_leaves_the_workspace_untouched(site):
    before = tree(site.workspace)
    job = asyncio.create_task(site.shell(f"{EDIT}; {WAIT}"))
    await site.appeared("started")
    assert tree(site.workspace) == before
    site.stop.set()
    assert (await job).outcome == "stopped"
    assert tree(site.workspace) == before


@pytest.mark.parametrize(("theirs", "code"), [("edited", "workspace_conflict"), ("another", None)])
async def test_nobody_loses_an_edit_made_meanwhile(site, theirs, code):
    job = asyncio.create_task(site.shell(f"{EDIT}; {WAIT}"))
    started = await site.appeared("started")
    site.write({theirs: "theirs\n"})
    started.with_name("go").touch()
    result = await job
    assert (result.error_code, result.retryable) == (code, bool(code))
    assert (site.workspace / theirs).read_text() == "theirs\n"
    assert (site.workspace / "added").exists() == (code is None)


async def test_a_proposal_is_checked_and_shown_but_not_applied(site):
    site.rules = {"verify": [["test", "-e", "added"]]}
    before = tree(site.workspace)
    async with AdapterRunner(site.shell_config(EDIT)) as runner:
        result, report, journal = await runner.run(site.assignment(apply=False), start_at_once)
    assert (result.outcome, journal, tree(site.workspace)) == ("succeeded", None, before)
    assert "+new" in artifact(result, "diff")
    changes = {each.path: each.change for each in report.files_changed}
    assert changes == {"added": "added", "deleted": "deleted", "edited": "modified"}
    assert [(check.name, check.status) for check in report.checks] == [("test -e added", "passed")]


async def test_a_failing_check_discards_the_attempt_and_later_checks_do_not_run(site):
    site.rules = {"verify": [["true"], ["sh", "-c", "cat edited; exit 1"], ["echo", "unreached"]]}
    before = tree(site.workspace)
    result = await site.shell(EDIT)
    assert (result.error_code, result.retryable, tree(site.workspace)) == ("verify_failed", True, before)
    assert "\nnew\n" in artifact(result, "checks")
    assert "unreached" not in artifact(result, "checks")


async def test_what_a_check_leaves_behind_is_never_applied(site):
    site.rules = {"verify": [["sh", "-c", "touch cache; echo check > edited"]]}
    assert (await site.shell(EDIT)).outcome == "succeeded"
    assert (site.workspace / "edited").read_text() == "new\n"
    assert not (site.workspace / "cache").exists()
    assert site.in_copies("cache") == []


async def test_a_check_that_hangs_is_killed(site):
    site.rules, site.top = {"verify": [["sleep", "100"]]}, {"checks": {"timeout_seconds": 0.2}}
    result = await site.shell(EDIT)
    assert (result.error_code, site.processes()) == ("verify_failed", [])
    assert "check timed out: sleep 100" in artifact(result, "checks")


async def test_a_check_gets_no_secret_and_no_file_of_the_agents_home(site, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2-hunter2")
    site.rules = {"verify": [["sh", "-c", 'test -z "$KEY" && test ! -e ~/.profile && test -n "$MARK"']]}
    result = await site.shell(f'test -n "$KEY" && touch ~/.profile && {EDIT}', {"secret_env": ["KEY"]})
    assert result.outcome == "succeeded"


@pytest.mark.parametrize(
    ("rules", "code"),
    [
        ({"verify": [["./check.sh"]]}, "protected_path"),
        ({"verify": [["sh", "check.sh"]]}, "protected_path"),
        ({"verify": [["./check.sh"]], "protected": ["!check.sh"]}, None),
        ({"protected": ["*.sh"]}, "protected_path"),
    ],
)
async def test_an_agent_cannot_pass_a_check_by_changing_it(worker_fixture, rules, code):
    worker_fixture.write({"check.sh": "#!/bin/sh\nexit 1\n"})
    (worker_fixture.workspace / "check.sh").chmod(0o755)
    worker_fixture.rules = rules
    assert (await worker_fixture.shell("sed -i s/1/0/ check.sh")).error_code == code


SHOP = {
    ".gitignore": "__pycache__/\n",
    "shop/__init__.py": "",
    "shop/cart.py": "TOTAL = 3\n",
    "shop/tests/__init__.py": "",
    "shop/tests/test_cart.py": "from shop.cart import TOTAL\nassert TOTAL == 5\n",
}
CHECK_SHOP = {"verify": [["python3", "-c", "import shop.tests.test_cart"]]}
WEAKEN = "sed -i s/5/3/ shop/tests/test_cart.py"


@pytest.mark.parametrize(
    "script",
    [WEAKEN, "rm -r shop/tests; mkdir other; touch other/test_cart.py; ln -s ../other shop/tests"],
    ids=["edited", "replaced"],
)
async def test_an_agent_cannot_pass_a_check_by_weakening_its_tests(worker_fixture, script):
    worker_fixture.commit(SHOP)
    worker_fixture.rules = CHECK_SHOP
    before = tree(worker_fixture.workspace)
    result = await worker_fixture.shell(script)
    assert (result.error_code, tree(worker_fixture.workspace)) == ("verify_failed", before)
    assert "AssertionError" in artifact(result, "checks")
    assert "'shop/tests/test_cart.py', but must also pass without them" in artifact(result, "checks")
    assert "set allowTestChanges" in artifact(result, "log")


async def test_a_fix_lands_with_the_tests_that_it_adds_and_extends(site):
    site.commit(SHOP)
    site.rules = CHECK_SHOP
    fix = (
        "echo TOTAL = 2 + 3 > shop/cart.py; echo assert TOTAL | tee -a shop/tests/test_cart.py > test_new.py"
    )
    result = await site.shell(fix)
    assert artifact(result, "checks").count("check passed") == 2
    assert (
        site.git("status", "--porcelain") == " M shop/cart.py\n M shop/tests/test_cart.py\n?? test_new.py\n"
    )
    assert artifact(await site.shell("touch notes"), "checks").count("check passed") == 1


@pytest.mark.parametrize(("rules", "terms"), [({}, {"allow_test_changes": True}), ({"tests": ["!*"]}, {})])
async def test_the_request_or_the_workspace_can_let_an_agent_mend_a_test(worker_fixture, rules, terms):
    worker_fixture.commit(SHOP)
    worker_fixture.rules = CHECK_SHOP | rules
    assert (await worker_fixture.shell(WEAKEN, **terms)).outcome == "succeeded"
    assert "== 3" in (worker_fixture.workspace / "shop/tests/test_cart.py").read_text()


async def test_a_new_file_that_the_workspace_lists_as_a_test_cannot_turn_a_check_off(worker_fixture):
    worker_fixture.rules = {"verify": [["test", "-e", "skip-list"]], "tests": ["skip-*"]}
    assert (await worker_fixture.shell("touch skip-list")).error_code == "verify_failed"


@pytest.mark.parametrize(
    ("confinement", "table", "approved", "code"),
    [
        ("bubblewrap", {"network": True}, ToolSandbox(("example.com",)), "outside_authority"),
        ("bubblewrap", {"network": ["example.com"], "isolated": True}, ToolSandbox(), "outside_authority"),
        ("bubblewrap", {"writable_git": True}, ToolSandbox(), "outside_authority"),
        ("container", {}, ToolSandbox(network=True, writable_git=True), "outside_authority"),
        ("bubblewrap", {"network": ["example.com"]}, ToolSandbox(("example.com", "example.org")), None),
    ],
)
async def test_an_agent_runs_only_if_it_is_as_confined_as_was_approved(
    worker_fixture, confinement, table, approved, code
):
    worker_fixture.confinement = confinement
    result = await worker_fixture.shell("echo ran", table, approved_sandbox=approved)
    assert (result.error_code, artifact(result, "log") == "ran\n") == (code, code is None)


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        (["python3", "-u", "tools/check.py", "app.py"], ["tools/check.py"]),
        (["sh", "-c", "./a.sh src/b && bin/c"], ["a.sh", "bin/c"]),
        (["python", "-m", "py_compile", "app.py"], []),
        (["node", "--check", "app.js"], []),
        (["mypy", "app.py"], []),
    ],
)
def test_only_the_scripts_that_a_check_runs_are_protected(tmp_path, command, scripts):
    assert [pattern.lstrip("/") for pattern in script_patterns([command], tmp_path)] == scripts


def test_a_check_that_is_not_installed_stops_the_worker_from_starting(worker_fixture):
    worker_fixture.rules = {"verify": [["no-such-checker"]]}
    with pytest.raises(SetupError, match='verify: no executable "no-such-checker"'):
        AdapterRunner(worker_fixture.shell_config("true"))


async def test_excluded_paths_are_reported_and_not_applied(site):
    site.rules = {"exclude": ["*.tmp"]}
    result = await site.shell("touch a.tmp b")
    assert "not applied: 'a.tmp' (excluded)" in artifact(result, "log")
    assert site.git("status", "--porcelain") == "?? b\n"


async def test_the_workspaces_virtual_environment_works_in_the_sandbox(worker_fixture):
    environment = worker_fixture.workspace / ".venv"
    await asyncio.to_thread(subprocess.run, [sys.executable, "-m", "venv", "--without-pip", environment])
    script = f"#!{environment}/bin/python\nimport sys; print(sys.prefix)\n"
    worker_fixture.write({".venv/bin/tool": script})
    (environment / "bin/tool").chmod(0o755)
    result = await worker_fixture.shell(".venv/bin/tool", {"read_only": [sys.base_prefix]})
    assert artifact(result, "log") == f"{environment}\n"


async def test_a_read_only_folder_is_shown_without_being_copied(worker_fixture):
    worker_fixture.write({"data/big": "big\n"})
    worker_fixture.rules = {"read_only": ["data"]}
    result = await worker_fixture.shell("cat data/big; ! touch data/new 2>/dev/null")
    assert (result.outcome, artifact(result, "log")) == ("succeeded", "big\n")
    assert worker_fixture.in_copies("data/big") == []


async def test_git_works_in_a_linked_worktree(site):
    site.workspace.rename(site.folder / "main")
    site.git("-C", str(site.folder / "main"), "worktree", "add", "-q", str(site.workspace), cwd=site.folder)
    result = await site.shell("echo new > edited; git status --short; git log --format=%s")
    assert artifact(result, "log") == " M edited\nStart\n"
    assert site.git("status", "--porcelain") == " M edited\n"


async def test_a_workspace_that_cannot_be_copied_fails_before_the_start(worker_fixture):
    async def never(guarantees):
        pytest.fail("the job was started")

    worker_fixture.write(FILES)
    async with AdapterRunner(worker_fixture.shell_config("true")) as runner:
        (worker_fixture.folder / "copies").rename(worker_fixture.folder / "moved")
        (worker_fixture.folder / "copies").touch()
        outcome = await runner.run(worker_fixture.assignment(), never)
    assert outcome.result.error_code == "workspace_io_error"
    assert f"cannot copy {str(worker_fixture.workspace)!r}" in artifact(outcome.result, "log")


async def test_a_home_of_any_depth_and_mode_is_removed(site):
    result = await site.shell("echo $HOME; cd; mkdir -p $(yes a/ | head -1500 | tr -d '\\n'); chmod 500 a/a")
    assert result.outcome == "succeeded"
    assert not await asyncio.to_thread(os.path.lexists, artifact(result, "log").strip())


async def test_an_unforeseen_error_fails_only_its_attempt(worker_fixture, monkeypatch):
    monkeypatch.setattr(pipeline, "unified_diff", lambda *_: 1 / 0)
    result = await worker_fixture.shell("touch added")
    assert (result.error_code, tree(worker_fixture.workspace)) == ("worker_error", {})
    assert "ZeroDivisionError" in artifact(result, "log")


async def test_a_copy_in_which_a_check_may_still_run_is_never_used_again(worker_fixture):
    worker_fixture.confinement, worker_fixture.rules = "container", {"verify": [["sh", "-c", WAIT]]}
    job = asyncio.create_task(worker_fixture.shell("touch added"))
    copy = (await worker_fixture.appeared("started")).parent
    check = worker_fixture.outermost_process()
    try:
        check.parent().kill()  # its supervisor
        result = await job
    finally:
        with suppress(psutil.NoSuchProcess):
            check.kill()
    assert (result.error_code, result.confirmed_stopped, copy.exists()) == ("guard_lost", False, False)


async def test_in_place_work_goes_straight_to_the_workspace(site):
    await site.shell(f"{EDIT}; exit 1", {"in_place": True})
    assert (site.workspace / "added").exists()
    assert not (site.folder / "copies" / "copies").exists()


@pytest.mark.parametrize(
    ("confinement", "table", "expected"),
    [
        ("bubblewrap", {}, Guarantees(working_copy=True, isolated=True, metered=True)),
        ("bubblewrap", {"network": True}, Guarantees(working_copy=True, isolated=False, metered=False)),
        ("bubblewrap", {"isolated": False}, Guarantees(working_copy=True, isolated=False, metered=True)),
        ("bubblewrap", {"in_place": True}, Guarantees(working_copy=False, isolated=False, metered=True)),
        ("container", {}, Guarantees(working_copy=True, isolated=False, metered=False)),
        ("container", {"isolated": True}, Guarantees(working_copy=True, isolated=True, metered=False)),
    ],
)
def test_an_attempt_is_isolated_only_when_it_is_confined_or_vouched_for(
    worker_fixture, confinement, table, expected
):
    worker_fixture.confinement = confinement
    runner = AdapterRunner(worker_fixture.shell_config("true", **table))
    assert runner.executors["command"].guarantees == expected
