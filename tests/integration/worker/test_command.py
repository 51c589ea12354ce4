"""What a job's program is given, what it can reach, and what comes back."""

import asyncio
import shutil
import sys

import pytest

from memind_orchestrator.worker.adapter_runner import AdapterRunner
from memind_schemas.errors import SetupError
from tests.integration.worker.worker_fixture import artifact

FOUR_MIB = 4 * 1024 * 1024


async def test_the_instruction_arrives_as_a_file_and_is_never_run(worker_fixture):
    instruction = "$(touch ran); `touch ran`\n--help ü" + "x" * 200_000
    result = await worker_fixture.shell('cat; cat "$MEMIND_JOB_INSTRUCTION_FILE"', instruction=instruction)
    assert artifact(result, "log") == instruction
    assert list(worker_fixture.workspace.iterdir()) == []


@pytest.mark.parametrize(("status", "retryable"), [(1, False), (75, True)])
async def test_a_failing_program_fails_the_job(worker_fixture, status, retryable):
    result = await worker_fixture.shell(f"echo oh no >&2; exit {status}")
    assert (result.outcome, result.error_code, result.retryable) == ("failed", "command_failed", retryable)
    assert artifact(result, "log") == f"oh no\n[worker] exit status {status}\n"


async def test_inputs_are_read_only_and_outside_the_workspace(worker_fixture):
    script = 'cd "$MEMIND_JOB_INPUTS_DIR"; exec 2>&-; chmod u+w spec.txt; echo x > spec.txt; rm -f *; cat *'
    result = await worker_fixture.shell(script, inputs=[("spec.txt", b"the spec")])
    assert artifact(result, "log") == "the spec"
    assert list(worker_fixture.workspace.iterdir()) == []


@pytest.mark.parametrize("names", [["../up"], [".."], [""], ["x" * 300], ["same", "same"]])
async def test_an_input_needs_a_plain_name_of_its_own(worker_fixture, names):
    result = await worker_fixture.shell("true", inputs=[(name, b"") for name in names])
    assert result.error_code == "invalid_input"


async def test_only_listed_variables_reach_the_program(each_confinement, monkeypatch):
    monkeypatch.setenv("MEMIND_ORCHESTRATOR_WORKER_TOKEN", "the-worker-token")
    monkeypatch.setenv("UNLISTED", "value")
    monkeypatch.setenv("LISTED", "a-listed-secret")
    config = each_confinement.configure("command", argv=["env"], secret_env=["LISTED"])
    lines = artifact(await each_confinement.run(config), "log").splitlines()
    names = {line.partition("=")[0] for line in lines if not line.startswith(("MEMIND_JOB_", "PWD="))}
    assert names == {"HOME", "LANG", "PATH", "LISTED"}
    assert "LISTED=[secret]" in lines


async def test_secrets_are_redacted_from_log_diff_and_progress(worker_fixture, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2-hunter2")
    result = await worker_fixture.shell('echo "key $KEY" | tee leak', {"secret_env": ["KEY"]})
    assert artifact(result, "log") == "key [secret]\n"
    assert "+key [secret]" in artifact(result, "diff")
    assert worker_fixture.progress == ["key [secret]"]


async def test_a_flood_of_output_is_bounded(worker_fixture):
    result = await worker_fixture.shell(
        "echo first; yes 'a line of some length' | head -c 20000000; echo last"
    )
    log = artifact(result, "log")
    assert len(log) <= FOUR_MIB
    assert log.startswith("first\n")
    assert log.endswith("last\n")
    assert "[worker] cut here" in log
    assert 0 < len(worker_fixture.progress) < 50


async def test_only_the_workspace_is_within_reach(worker_fixture, monkeypatch):
    data = worker_fixture.folder / "data"
    sibling = worker_fixture.workspace.parent / "sibling"
    for folder in (data, sibling):
        folder.mkdir()
    monkeypatch.setenv("MEMIND_ORCHESTRATOR_DATA_DIR", str(data))
    script = f"touch inside ../outside; ls -d {data} {sibling} {worker_fixture.file} /etc/fstab > seen; true"
    await worker_fixture.shell(script)
    assert (worker_fixture.workspace / "seen").read_text() == ""
    assert (worker_fixture.workspace / "inside").exists()
    assert not (worker_fixture.workspace.parent / "outside").exists()


@pytest.mark.parametrize("writable", [False, True])
async def test_the_repository_is_read_only_unless_the_operator_opens_it(worker_fixture, writable):
    worker_fixture.commit({"a": "a\n"})
    result = await worker_fixture.shell(
        "git log --format=%s; touch .git/hooks/pre-commit", {"writable_git": writable}
    )
    assert "Start" in artifact(result, "log")
    assert (worker_fixture.workspace / ".git/hooks/pre-commit").exists() == writable


@pytest.mark.parametrize(("table", "outcome"), [({}, "failed"), ({"network": True}, "succeeded")])
async def test_a_command_has_no_network_unless_given_it(worker_fixture, table, outcome):
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1") as server:
        code = f"import socket; socket.create_connection({server.sockets[0].getsockname()})"
        config = worker_fixture.configure("command", argv=[sys.executable, "-c", code], **table)
        assert (await worker_fixture.run(config)).outcome == outcome


async def test_limits_apply(each_confinement):
    limits = {"memory_mib": 64, "open_files": 32, "cpu_seconds": 7, "file_size_mib": 1}
    script = "ulimit -d; ulimit -n; ulimit -t; head -c 2000000 /dev/zero > big; true"
    result = await each_confinement.shell(script, {"limits": limits})
    assert artifact(result, "log").split()[:3] == ["65536", "32", "7"]
    assert (each_confinement.workspace / "big").stat().st_size == 1024 * 1024


async def test_a_workspace_that_became_a_link_is_refused_when_the_job_starts(worker_fixture):
    config = worker_fixture.shell_config("touch ran")
    worker_fixture.workspace.rmdir()
    worker_fixture.workspace.symlink_to(worker_fixture.folder)
    assert (await worker_fixture.run(config)).error_code == "workspace_unavailable"
    assert not (worker_fixture.folder / "ran").exists()


async def test_an_unknown_workspace_fails_the_job(worker_fixture):
    assert (await worker_fixture.shell("true", workspace="other")).error_code == "unknown_workspace"


def test_without_bubblewrap_the_worker_refuses_to_start(worker_fixture, monkeypatch):
    config = worker_fixture.configure("command", argv=[shutil.which("true")], diff=False)
    monkeypatch.setenv("PATH", str(worker_fixture.folder))
    with pytest.raises(SetupError, match=r"adapters\.command: bwrap was not found"):
        AdapterRunner(config)


def test_the_data_directory_is_never_shown_to_a_program(each_confinement):
    (each_confinement.folder / "home/.local/share/memind-orchestrator").mkdir(parents=True)
    with pytest.raises(SetupError, match="share/memind-orchestrator"):
        AdapterRunner(each_confinement.shell_config("true", read_only=["~"]))
