"""The worker's MCP servers: their sandbox, their lifetime, and their less usual answers."""

import asyncio
import inspect
import signal
import subprocess
import sys

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from msgspec import UNSET

from memind_orchestrator.worker.isolation import supervisor_process
from memind_schemas.errors import SetupError
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.catalogue import ToolSandbox
from memind_schemas.plan.steps import StepSucceeded
from tests.integration.steps import mcp_server
from tests.mcp_worker import git, make_repository, mcp_worker, server_table
from tests.support import eventually


def launched(**keys):
    return server_table("ex", program=sys.executable, args=[mcp_server.__file__], **keys)


async def shell(worker, script, **options):
    return await worker.call("ex.shell", script=script, **options)


async def test_tools_are_granted_nothing_and_an_odd_one_does_not_stop_the_others(tmp_path):
    async with mcp_worker(tmp_path, launched()) as worker:
        assert list(worker.tools) == ["ex.shell", "ex.answer", "ex.die", "ex.repo_search", "ex.count"]
        granted = {(t.untrusted, t.replay_safe, t.authority, t.sandbox) for t in worker.tools.values()}
        assert granted == {(True, False, (), ToolSandbox())}
        assert (await worker.call("ex.repo_search")).value.startswith("repo/search in")


async def test_a_tools_table_chooses_the_tools_and_declares_them(tmp_path):
    table = 'tools."repo/search" = { authority = ["read files my docs/*"], replay_safe = true }\n'
    async with mcp_worker(tmp_path, launched() + table) as worker:
        (tool,) = worker.tools.values()
        assert (tool.authority, tool.replay_safe) == ((Claim("files", "my docs/*", "read"),), True)


@pytest.mark.parametrize(
    ("servers", "message"),
    [
        (launched() + "tools.shel = {}", "the server has no 'shel'; choose from shell"),
        (launched() + 'tools.shell.authority = ["files read x"]', "write a verb, a capability and a scope"),
        (launched(read_only=["two"]), "would show the workspace two to every plan"),
        (launched(sandbox=False, network=False), "network means nothing with sandbox = false"),
        ('confinement = "container"\n' + launched(), "set sandbox = false"),
        (server_table("ex", program="sh", args=["-c", "echo no key >&2"]), "its last output was: no key"),
    ],
)
async def test_a_mistake_in_a_servers_table_is_explained(tmp_path, servers, message):
    with pytest.raises(SetupError, match=message):
        async with mcp_worker(tmp_path, servers):
            pass


async def test_structure_alone_or_a_link_alone_gives_its_data(tmp_path):
    def link(uri):
        return {"content": [{"type": "resource_link", "uri": uri, "name": "report"}]}

    async with mcp_worker(tmp_path, launched()) as worker:
        for tool, result, value in [
            ("ex.answer", {"content": [], "structuredContent": {"n": 7}}, '{"n":7}'),
            ("ex.count", {"content": [], "structuredContent": {"n": 7}}, {"n": 7}),
            ("ex.answer", link("notes://report"), '{"n": 7}'),
            ("ex.count", link("notes://report"), {"n": 7}),
            ("ex.answer", link("notes://unreadable"), "notes://unreadable"),
            ("ex.answer", {"content": []}, ""),
        ]:
            assert await worker.call(tool, result=result) == StepSucceeded(value)
        wrong = await worker.call("ex.count", result={"content": [], "structuredContent": {}})
        assert wrong.code == "output_schema_violation"


@pytest.mark.parametrize("sandbox", [True, False])
async def test_a_server_is_kept_between_calls_and_replaced_when_it_dies(tmp_path, sandbox):
    async with mcp_worker(tmp_path, launched(sandbox=sandbox)) as worker:
        first = await worker.call("ex.answer")
        assert (await shell(worker, "false")).code == "tool_error"
        assert await worker.call("ex.answer") == first
        assert (await worker.call("ex.die")).code == "unavailable"
        await asyncio.wait_for(worker.last_context.stopped(), 10)
        assert (await worker.call("ex.answer")).value != first.value


async def test_a_call_that_times_out_is_killed_once_its_neighbours_have_ended(tmp_path):
    async with mcp_worker(tmp_path, launched()) as worker:
        await worker.call("ex.answer")
        neighbour = asyncio.create_task(
            shell(worker, "touch began; until [ -e go ]; do sleep 0.02; done; echo done")
        )
        await eventually((tmp_path / "one" / "began").exists)
        assert (await shell(worker, "sleep 600", timeout_ms=100)).code == "timeout"
        first = worker.last_context
        (tmp_path / "one" / "go").touch()
        assert await neighbour == StepSucceeded("done\n")
        assert (await shell(worker, "sleep 600", timeout_ms=1000)).code == "timeout"
        await asyncio.wait_for(asyncio.gather(first.stopped(), worker.last_context.stopped()), 10)


async def test_a_server_sees_its_live_workspace_and_the_listed_hosts_and_nothing_else(tmp_path):
    app = web.Application()

    async def hello(request):
        return web.Response(text="hello")

    app.router.add_get("/", hello)
    async with (
        TestServer(app) as listed,
        TestServer(web.Application()) as unlisted,
        mcp_worker(tmp_path, launched(network=[f"127.0.0.1:{listed.port}"])) as worker,
    ):
        assert (await shell(worker, "cat a.md; touch new", workspace="two")).value == "in two\n"
        assert (tmp_path / "two" / "new").exists()
        assert (await shell(worker, f"ls {tmp_path}")).value == "one\n"
        fetch = f"{sys.executable} -c 'import urllib.request as u; print(u.urlopen(\"%s\").read())'"
        assert (await shell(worker, fetch % listed.make_url("/"))).value == "b'hello'\n"
        assert "refused" in (await shell(worker, fetch % unlisted.make_url("/"))).message


@pytest.mark.parametrize("keys", [{"sandbox": False}, {"network": True}, {"writable_git": True}])
async def test_a_server_that_is_less_confined_than_was_approved_is_not_called(tmp_path, keys):
    async with mcp_worker(tmp_path, launched(**keys)) as worker:
        assert (
            await shell(worker, "touch ran", approved={"sandbox": ToolSandbox()})
        ).code == "outside_authority"
        assert not (tmp_path / "one" / "ran").exists()
        assert await shell(worker, "echo ran", approved={"sandbox": UNSET}) == StepSucceeded("ran\n")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("writable_git", [False, True])
async def test_a_tool_cannot_change_what_the_owners_git_runs(tmp_path, writable_git):
    make_repository(one := tmp_path / "one")
    make_repository(one / "lib")
    git(one, "add", "lib")
    git(one, "init", "-q", "--bare", "bare")
    (one / "tools" / "hooks").mkdir(parents=True)
    attempts = (
        *(f"echo x >> {path}" for path in (".git/config", ".git/hooks/pre-commit", ".git/commondir")),
        *(
            f"echo x >> {path}"
            for path in (".git/objects/info/alternates", "lib/.git/config", "tools/hooks/a")
        ),
        *(f"echo x >> {path}" for path in ("bare/config", "vendor/untracked/.git/config")),
        "ln -s ../config .git/logs/ORIG_HEAD",
        *(f"mv {path} {path}.old" for path in (".git", ".git/config", "tools", "lib")),
    )
    async with mcp_worker(tmp_path, launched(writable_git=writable_git)) as worker:
        await worker.call("ex.answer")
        git(one, "config", "core.hooksPath", "tools/hooks")  # after the server has started
        await worker.call("ex.answer")
        make_repository(one / "vendor" / "untracked")
        before = files_in(one)
        assert await shell(worker, "; ".join([*attempts, "true"])) == StepSucceeded("")
    assert files_in(one) == before


async def test_git_ignores_a_repository_that_a_tool_made(tmp_path):
    (one := tmp_path / "one").mkdir()
    scripts = {
        ".": "git init -q",
        "a/b": "git init -q a/b",
        "bare/inner": "git init -q --bare bare; git init -q bare/inner",
        "named": "git init -q --separate-git-dir elsewhere named",
    }
    async with mcp_worker(tmp_path, launched()) as worker:
        for script in scripts.values():
            assert "may not make a git repository" in (await shell(worker, script)).message
        assert (await shell(worker, "git init -q killed; kill -9 $PPID")).code == "unavailable"
    for folder in (*scripts, "bare", "elsewhere", "killed"):
        with pytest.raises(subprocess.CalledProcessError):
            git(one / folder, "rev-parse", "--git-dir")
    assert (one / "a/b/.git/HEAD.disabled").is_file()


LEAVES_A_PROCESS = """
(until [ -e go ]; do echo >> ticks; done; mkdir late; echo "gitdir: ../../two/.git" > late/.git; touch made) \\
    > /dev/null 2>&1 &
until [ -e ticks ]; do sleep 0.01; done
"""


def processes_in(workspace):
    """The processes whose working directory is `workspace`, which a sandbox shows at its real path."""
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(workspace)]


async def test_what_a_server_leaves_running_runs_only_during_calls_and_so_is_checked(tmp_path):
    one = tmp_path / "one"
    async with mcp_worker(tmp_path, launched()) as worker:
        assert await shell(worker, LEAVES_A_PROCESS) == StepSucceeded("")
        ticks, left = (one / "ticks").stat().st_size, processes_in(one)
        (one / "go").touch()
        for each in left:
            each.send_signal(signal.SIGCONT)
        assert (await shell(worker, "echo served", workspace="two")).value == "served\n"
        assert len(left) >= 2
        assert {each.status() for each in left} <= {psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE}
        assert ((one / "ticks").stat().st_size, (one / "late").exists()) == (ticks, False)

        refused = await shell(worker, "until [ -e made ]; do sleep 0.01; done")
        assert "may not make a git repository" in refused.message
        assert [path.name for path in (one / "late").iterdir()] == [".git.disabled"]


async def test_a_paused_server_is_stopped_without_running_again(tmp_path):
    one = tmp_path / "one"
    async with mcp_worker(tmp_path, launched()) as worker:
        assert await shell(worker, f"trap '' TERM; {LEAVES_A_PROCESS}") == StepSucceeded("")
        (one / "go").touch()
        assert processes_in(one)
    assert (processes_in(one), (one / "late").exists()) == ([], False)


async def test_a_server_that_cannot_be_paused_is_killed_after_each_call(tmp_path, monkeypatch):
    source = inspect.getsource(supervisor_process).replace("PTRACE_SEIZE = 0x4206", "PTRACE_SEIZE = -1")
    (without_ptrace := tmp_path / "supervisor.py").write_text(source)
    monkeypatch.setattr(supervisor_process, "__file__", str(without_ptrace))
    async with mcp_worker(tmp_path, launched()) as worker:
        assert await shell(worker, LEAVES_A_PROCESS) == StepSucceeded("")
        assert processes_in(tmp_path / "one") == []
        assert await shell(worker, "echo again") == StepSucceeded("again\n")


async def test_a_tool_commits_beside_the_owner_but_adds_no_submodule(tmp_path, monkeypatch):
    make_repository(one := tmp_path / "one")
    git(one, "config", "--remove-section", "user")
    git(one, "branch", "old")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".gitconfig").write_text("[user]\nname = Grace\nemail = grace@example.com\n")
    async with mcp_worker(tmp_path, launched(writable_git=True)) as worker:
        await shell(
            worker, "git switch -c work; git branch -D old; echo b > b.md; git add .; git commit -m Tool"
        )
        git(one, "commit", "--allow-empty", "-m", "Owner")
        assert (
            await shell(worker, "git commit -q --allow-empty -m Again && git pack-refs --all")
        ).value == ""
        make_repository(one / "sub")
        assert "may not add a submodule ('sub')" in (await shell(worker, "git add sub")).message
        (one / ".git" / "refs" / "heads" / "work.lock").touch()
        assert (await shell(worker, "git commit --allow-empty -m Locked")).code == "unavailable"
    assert git(one, "log", "--format=%an: %s").split("\n") == [
        "Grace: Again",
        "Grace: Owner",
        "Grace: Tool",
        "Ada: First",
    ]
    assert git(one, "branch", "--format=%(HEAD)%(refname:short)").split() == ["main", "*work"]
    assert git(one, "status", "--porcelain") == "?? sub/"
    assert [path.name for path in (one / ".git").rglob("*.lock")] == ["work.lock"]


async def test_a_slow_or_broken_http_call_leaves_the_others_alone(tmp_path, monkeypatch):
    # The SDK's own limit, which is 300 s, must not apply.
    monkeypatch.setattr("mcp.shared._httpx_utils.MCP_DEFAULT_SSE_READ_TIMEOUT", 0.1)
    slow_started, release = asyncio.Event(), asyncio.Event()

    async def handle(request):
        message = await request.json()
        if "id" not in message:
            return web.Response(status=202)
        match message.get("params", {}).get("name"):
            case "die":
                request.transport.abort()
                return web.Response()
            case "repo/search":
                slow_started.set()
                await release.wait()
        return web.json_response(mcp_server.reply_to(message))

    app = web.Application()
    app.router.add_post("/mcp", handle)
    async with (
        TestServer(app) as server,
        mcp_worker(tmp_path, server_table("ex", url=str(server.make_url("/mcp")))) as worker,
    ):
        assert worker.tools["ex.answer"].sandbox is UNSET
        slow = asyncio.create_task(worker.call("ex.repo_search"))
        await slow_started.wait()
        assert (await worker.call("ex.die")).code == "unavailable"
        assert not worker.last_context.has_stopped
        assert (await worker.call("ex.answer")).value.startswith("answer in")
        asyncio.get_running_loop().call_later(0.3, release.set)
        assert (await slow).value.startswith("repo/search in")
