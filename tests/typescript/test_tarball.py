"""The tarball from `npm pack`, installed outside the checkout as a user would."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from ops.harness import clean_environment, paused
from tests.acceptance.test_manual import examples
from tests.portals import (
    SECRET,
    count_by_type,
    count_gaps,
    events_sent_by,
    logged_bodies,
    set_routing_mode,
    task,
    wait_for_events,
)
from tests.support import OPEN_GATES, new_id

SETTINGS = OPEN_GATES
PROGRAMS = Path(__file__).with_name("programs")
IMPORTS = {
    "mjs": 'import { createInterface } from "node:readline";\n'
    'import { Client, PortalKit } from "memind-orchestrator";\n',
    "cjs": 'const { createInterface } = require("node:readline");\n'
    'const { Client, PortalKit } = require("memind-orchestrator");\n',
}
WORKER = """
root = "sites"
workspaces.strict = { path = "strict", verify = [["false"]] }
workspaces.lenient = "lenient"

[adapters.command]
enabled = true
argv = ["sh", "-c", "echo editing; echo added >> page.txt"]
"""


def run(*argv, cwd, **options):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, timeout=150, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


@pytest.fixture(scope="module")
def project(node_package, tmp_path_factory):
    """A Portal's project, with only the tarball installed."""
    project = tmp_path_factory.mktemp("project")
    run("npm", "pack", "--pack-destination", project, cwd=node_package)
    [tarball] = project.iterdir()
    (project / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--no-audit", "--no-fund", "--prefer-offline", tarball, cwd=project)
    return project


def environment(stack, state_dir, **settings):
    wiring = {"shadow_observation_enabled": 1, "session_secret": SECRET, "portal_state_dir": state_dir}
    return stack.env | clean_environment(**wiring, **settings)


@asynccontextmanager
async def node(program, env, *options):
    """Run a program. On leaving, end its input, and expect it to exit by itself."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec("node", *options, program, env=env, **pipes)
    try:
        yield process
        process.stdin.close()
        assert await asyncio.wait_for(process.wait(), 60) == 0
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.mark.skipif(sys.platform != "linux", reason="the worker's sandbox needs Linux")
@pytest.mark.parametrize("kind", IMPORTS)
async def test_a_portal_goes_from_shadow_to_a_handoff_with_fallback(stack, project, tmp_path, kind):
    program = project / f"portal.{kind}"
    program.write_text(IMPORTS[kind] + (PROGRAMS / "portal.js").read_text())
    pages = {name: tmp_path / "sites" / name / "page.txt" for name in (f"strict-{kind}", f"lenient-{kind}")}
    for page in pages.values():
        page.parent.mkdir(parents=True)
        page.write_text("")
    strict, lenient = pages
    config = tmp_path / "worker.toml"
    config.write_text(re.sub("strict|lenient", rf"\g<0>-{kind}", WORKER))
    env = environment(stack, tmp_path / "state", handoff_enabled=1, portal_id=kind)

    # The option makes `require` behave as it did before Node 20.19.
    async with stack.worker(config), node(program, env, "--no-experimental-require-module") as portal:

        async def serve(routing, workspace):
            request = {"routingVersion": routing.version, "runId": new_id(), "workspace": workspace}
            portal.stdin.write(json.dumps(request).encode() + b"\n")
            return task(run_id=request["runId"]), json.loads(await portal.stdout.readline())

        shadowed, answer = await serve(await set_routing_mode(stack, "shadow", rollout_percent=100), lenient)
        assert (answer["engine"], answer["reason"], answer["files"]) == ("native", "rollout_percent", None)
        planned, *_ = await wait_for_events(
            stack, shadowed, "workflow_execution_planned", "workflow_shadow_completed", "native_run_finished"
        )
        assert planned["sessionBucket"] == shadowed.session_bucket(SECRET.encode())

        canary = await set_routing_mode(stack, "canary", user_allowlist=("u1",), execution_enabled=True)
        _, answer = await serve(canary, lenient)
        assert (answer["engine"], answer["files"]) == ("orchestrator", ["page.txt"])
        assert "editing" in answer["output"]

        rescued, answer = await serve(canary, strict)
        assert (answer["engine"], answer["reason"], answer["cause"]) == (
            "native",
            "fallback",
            "verify_failed",
        )
        await wait_for_events(stack, rescued, "native_run_finished")

    assert [page.read_text() for page in pages.values()] == ["", "added\n"]
    assert count_gaps(await events_sent_by(stack, kind)) == 0
    assert await logged_bodies(stack, "portal_event_refused") == []


@pytest.mark.parametrize("transport", ["nats", "http"])
async def test_observing_keeps_no_process_alive_and_its_exit_loses_nothing(
    stack, project, tmp_path, transport
):
    await set_routing_mode(stack, "shadow")
    program = shutil.copy(PROGRAMS / "unclosed.js", project)
    # A request to the frozen servers would last for ten minutes.
    settings = {"shadow_timeout_ms": 600_000, "routing_poll_ms": 10, "portal_id": transport}
    env = environment(stack, tmp_path, **settings, **{"nats_url": ""} if transport == "http" else {})
    async with node(program, env) as portal:
        assert await portal.stdout.readline() == b"ready\n"
        with paused(stack.processes()["api"], stack.processes()["nats-server"]):
            await asyncio.wait_for(portal.communicate(transport.encode()), 60)

    restart = "await (await (await import('memind-orchestrator')).PortalKit.start()).close()"
    await asyncio.to_thread(run, "node", "--input-type=module", "-e", restart, cwd=project, env=env)
    events = await events_sent_by(stack, transport)
    counts = count_by_type(events)
    assert (counts["execution_planned"], counts["shadow_skipped"]) == (10, 10)
    for boot in {event["bootId"] for event in events}:
        assert count_gaps([event for event in events if event["bootId"] == boot]) == 0


def test_the_examples_in_the_docs_pass_strict_tsc_and_the_whole_programs_run(
    stack, project, node_package, tmp_path
):
    files = {f"example-{number}.mts": code for number, code in enumerate(examples("typescript.md", "ts"))}
    files["commonjs.cts"] = 'import memind = require("memind-orchestrator");\nvoid memind.PortalKit.start();'
    for name, code in files.items():
        (project / name).write_text(code)
    tools = node_package / "node_modules"
    options = ["--strict", "--module", "node16", "--target", "es2022", "--typeRoots", tools / "@types"]
    run(tools / ".bin/tsc", *options, "--types", "node", *files, cwd=project)
    env = environment(stack, tmp_path)
    assert run("node", "example-0.mjs", cwd=project, env=env) == "native\n"
    assert run("node", "example-1.mjs", cwd=project, env=env).startswith(
        "succeeded\nworkflow_run_validated\n"
    )
    assert "from-typescript succeeded\n" in run("node", "example-3.mjs", cwd=project, env=env)
