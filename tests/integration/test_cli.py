import asyncio
import json
import ssl
import subprocess
from unittest.mock import patch
from urllib.parse import urlsplit

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from memind_orchestrator.local import backups
from ops.harness import COMMAND, clean_environment
from tests.support import extra_process, new_id, run_json


def test_a_run_is_started_listed_and_shown(stack):
    run_id, task_type = new_id(), new_id()
    started = json.loads(stack.cli("runs", "start", run_id, "--task-type", task_type, "--json").stdout)
    assert json.loads(stack.cli("runs", "show", run_id, "--json").stdout) | {"created": True} == started
    heading, row = stack.cli(
        "runs", "list", "--task-type", task_type, "--status", "Succeeded"
    ).stdout.splitlines()
    assert (heading.split()[:2], row.split()[:2]) == (["RUN", "STATUS"], [run_id, "succeeded"])
    assert "finalize_run" in stack.cli("runs", "events", run_id).stdout
    assert started["jobId"] in stack.cli("jobs", "list", "--run", run_id).stdout
    assert "executor_dispatch_not_implemented" in stack.cli("jobs", "show", started["jobId"]).stdout
    assert "executor_job_blocked" in stack.cli("jobs", "events", started["jobId"]).stdout


def test_a_request_file_may_come_from_windows(stack, tmp_path):
    file = tmp_path / "run.json"
    file.write_text(json.dumps(run_json(), indent=2), encoding="utf-8-sig", newline="\r\n")
    assert json.loads(stack.cli("runs", "start", "--file", file, "--json").stdout)["created"]


def test_a_bidirectional_mark_in_an_id_is_printed_escaped(stack):
    shown = stack.cli("runs", "start", f"\u202e{new_id()}").stdout
    assert "\u202e" not in shown
    assert "\\u202e" in shown


def test_watch_prints_each_change(stack):
    run_id = new_id()
    with extra_process(stack, "runs", "watch", run_id, "--json", stdout=subprocess.PIPE) as watcher:
        stack.cli("runs", "start", run_id)
        assert json.loads(watcher.stdout.readline())["state"]["runId"] == run_id


async def test_workers_are_listed(stack, worker):
    heading, *rows = stack.cli("workers", "list").stdout.splitlines()
    assert heading.split()[:2] == ["WORKER", "HEALTHY"]
    assert "w1" in [row.partition(" ")[0] for row in rows]


def test_a_refusal_is_one_line_and_a_failing_status(stack):
    done = stack.cli("runs", "show", new_id())
    assert (done.returncode, done.stdout, done.stderr) == (
        1,
        "",
        "Error: not_found: runId: no run has this id\n",
    )


def test_settings_come_from_the_data_directory_or_are_asked_for(stack, tmp_path):
    def runs_list(data_dir):
        environment = clean_environment(data_dir=data_dir)
        return subprocess.run([COMMAND, "runs", "list"], env=environment, capture_output=True, text=True)

    assert runs_list(stack.data_dir).returncode == 0
    assert "memind-orchestrator up" in runs_list(tmp_path).stderr


@pytest.mark.parametrize(
    "form", ["{user}:{password}@{address}", "{user}@{address}?sslmode=disable&password={password}"]
)
def test_a_backup_keeps_the_password_off_the_command_line(stack, form):
    own = urlsplit(stack.setting("database_url"))
    url = form.format(
        user=own.username, password=own.password, address=f"{own.hostname}:{own.port}{own.path}"
    )
    with patch("subprocess.Popen", wraps=subprocess.Popen) as launched:
        assert b"".join(backups.dump(f"postgresql://{url}")).startswith(b"PGDMP")
    assert own.password not in " ".join(launched.call_args.args[0])


async def test_an_https_api_is_trusted_by_the_systems_certificates(tmp_path):
    async def no_runs(request):
        return web.json_response({"runs": [], "nextCursor": None, "position": 0})

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = RawTestServer(no_runs)
    await server.start_server(ssl=context)
    environment = clean_environment(url=server.make_url(""), service_token="any")
    environment["SSL_CERT_FILE"] = str(tmp_path / "ca.pem")
    done = await asyncio.to_thread(
        subprocess.run, [COMMAND, "runs", "list"], env=environment, capture_output=True
    )
    await server.close()
    assert done.stderr == b"No runs.\n"
