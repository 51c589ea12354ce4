"""`up` starts, restarts and stops a local stack, and says why when it cannot start."""

import os
import socket
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from aiohttp.test_utils import unused_port

from memind_orchestrator.broker.connection import connect
from memind_orchestrator.local import programs
from ops.harness import COMMAND, Stack, clean_environment
from tests.support import eventually, extra_process, observing

ROOT = Path(__file__).parents[2]


def up(data_dir, *arguments, **settings):
    argv = [COMMAND, "up", "--data-dir", data_dir, *map(str, arguments)]
    return subprocess.run(argv, env=clean_environment(**settings), capture_output=True, text=True, timeout=60)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_restart_keeps_the_runs_the_addresses_and_added_settings(new_stack):
    stack = new_stack()
    with (stack.data_dir / "env").open("a") as env:
        env.write("MEMIND_ORCHESTRATOR_MAX_BACKLOG=77\n")
    before, descendants = stack.env, psutil.Process(stack.up.pid).children(recursive=True)
    async with stack.client() as client:
        run = await client.start_run(observing())
        assert stack.stop() == 0
        assert all(map(is_gone, descendants))
        stack.start()
        assert (await client.get_run(run.run_id)).position == run.position
    assert stack.env == before | {"MEMIND_ORCHESTRATOR_MAX_BACKLOG": "77"}
    assert stack.processes()["engine"].environ()["MEMIND_ORCHESTRATOR_MAX_BACKLOG"] == "77"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux signals a child when its parent dies")
async def test_nothing_is_left_behind_even_by_sigkill(new_stack):
    stack = new_stack()
    descendants = psutil.Process(stack.up.pid).children(recursive=True)
    stack.up.kill()
    await eventually(lambda: all(map(is_gone, descendants)))
    stack.stop()
    stack.start()


def test_secrets_are_private_and_servers_listen_on_loopback_only(stack):
    assert stat.S_IMODE((stack.data_dir / "env").stat().st_mode) == 0o600
    assert stat.S_IMODE(stack.data_dir.stat().st_mode) == 0o700
    for process in stack.processes().values():
        assert not any(stack.setting("admin_token") in word for word in process.cmdline())
    for name in ("url", "nats_url", "database_url"):
        assert "127.0.0.1" in stack.setting(name)
    if sys.platform == "linux":
        ports = {
            int(stack.setting(name).split(":")[-1].split("/")[0])
            for name in ("url", "nats_url", "database_url")
        }
        listening = [each.laddr for each in psutil.net_connections() if each.status == "LISTEN"]
        assert sorted(address.ip for address in listening if address.port in ports) == ["127.0.0.1"] * 3


def test_it_works_beneath_a_private_folder_with_an_awkward_name(tmp_path):
    parent = tmp_path / ("it's private é " + "x" * 120)
    parent.mkdir(0o700)
    with Stack(parent / "stack") as stack:
        assert stack.processes()["postgres"].uids().effective != 0
        assert stack.cli("runs", "start").returncode == 0


def test_each_reason_not_to_start_is_named(stack, tmp_path):
    assert "another `up`" in up(stack.data_dir).stderr
    assert "are equal" in up(tmp_path / "a", service_token="x" * 20, admin_token="x" * 20).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in up(tmp_path / "b", "--http-port", port).stderr
    failed = up(tmp_path / "c", "--http-port=0", "--nats-port=0", max_backlog="lots")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "MEMIND_ORCHESTRATOR_MAX_BACKLOG" in failed.stderr


@pytest.mark.parametrize("with_accounts", [True, False])
async def test_an_external_broker_needs_the_accounts_from_broker_config(stack, tmp_path, with_accounts):
    port = unused_port()
    url = f"nats://127.0.0.1:{port}"
    accounts = stack.cli("broker-config").stdout if with_accounts else ""
    (tmp_path / "nats.conf").write_text(
        f'listen: "127.0.0.1:{port}"\njetstream {{store_dir: "{tmp_path}"}}\n{accounts}'
    )
    server = psutil.Popen([programs.find("nats-server").path, "-c", tmp_path / "nats.conf", "-l", os.devnull])
    try:
        if with_accounts:
            await eventually(server.net_connections)
            portal = await connect(url, "service", stack.setting("service_token"))
            assert (await portal.jetstream().account_info()).streams == 0
            await portal.close()
        else:
            environment = stack.environment | {"MEMIND_ORCHESTRATOR_NATS_URL": url}
            with extra_process(stack, "engine", env=environment, stderr=subprocess.PIPE) as engine:
                assert b"without credentials" in engine.communicate(timeout=30)[1]
                assert engine.returncode == 1
    finally:
        server.terminate()
        server.wait()


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """An empty virtual environment. The installations share it, so the dependencies are installed once."""
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_when_installed_outside_the_checkout(tmp_path, venv, source):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    pip += ["--python", venv / "bin/python"]
    subprocess.run([*pip, "uninstall", "--yes", "memind-orchestrator"], check=True)
    subprocess.run([*pip, "install", "--constraint", ROOT / "ops/constraints.txt", package], check=True)
    with Stack(tmp_path / "stack", venv / "bin/memind-orchestrator") as stack:
        assert "succeeded" in stack.cli("runs", "start", cwd=tmp_path).stdout


def test_a_folder_with_unrelated_files_is_left_alone(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "thesis.txt").touch()
    assert "holds other files" in up(tmp_path, "--http-port=0", "--nats-port=0").stderr
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755
    assert [entry.name for entry in tmp_path.iterdir()] == ["thesis.txt"]


def test_an_env_file_in_another_encoding_is_named(tmp_path):
    (tmp_path / "env").write_text("MEMIND_ORCHESTRATOR_KILL_SWITCH=true\n", encoding="utf-16")
    assert "save it as UTF-8" in up(tmp_path, "--http-port=0", "--nats-port=0").stderr


def test_an_empty_variable_does_not_undo_a_saved_setting(new_stack):
    stack = new_stack(kill_switch="")
    stack.stop()
    with (stack.data_dir / "env").open("a") as env:
        env.write("MEMIND_ORCHESTRATOR_KILL_SWITCH=true\n")
    stack.start()
    assert stack.processes()["engine"].environ()["MEMIND_ORCHESTRATOR_KILL_SWITCH"] == "true"
