"""What a sandboxed program can reach, and which of the system's tools work for it."""

import asyncio
import base64
import shutil
import socket
import sys
from contextlib import closing

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from memind_orchestrator.worker.listed_hosts import Host
from tests.integration.worker.worker_fixture import artifact

CURL = "curl --silent --show-error --max-time 10"


@pytest.fixture
async def port():
    async def hello(request):
        return web.Response(text=f"hello from {request.host}{request.path_qs}\n")

    app = web.Application()
    app.router.add_get("/{path:.*}", hello)
    async with TestServer(app) as server:
        yield server.port


@pytest.fixture
def output(worker_fixture):
    async def output(script, **table):
        return artifact(
            await worker_fixture.run(worker_fixture.configure("command", argv=["sh", "-c", script], **table)),
            "log",
        )

    return output


@pytest.mark.parametrize(
    "way", ["", "--noproxy ''", "--noproxy '' --proxytunnel"], ids=["direct", "proxy", "tunnel"]
)
async def test_a_loopback_server_is_reached_only_if_it_is_listed(output, port, way):
    script = f"{CURL} {way} 'http://127.0.0.1:{port}/a?b'"
    assert f"hello from 127.0.0.1:{port}/a?b" in await output(script, network=[f"127.0.0.1:{port}"])
    refused = await output(script, network=["listed.test"])
    assert "hello" not in refused
    assert (f"[worker] refused a connection to '127.0.0.1' port {port}" in refused) == bool(way)


async def test_a_check_reaches_the_listed_hosts(worker_fixture, port):
    worker_fixture.rules = {"verify": [[*CURL.split(), f"http://localhost:{port}/"]]}
    result = await worker_fixture.shell("touch made", {"network": [f"localhost:{port}"]})
    assert "hello from" in artifact(result, "checks")


async def test_listed_hosts_are_reached_through_the_operators_proxy(output):
    heads = []

    async def proxy(reader, writer):
        with closing(writer):
            heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 200 OK\r\n\r\nproxied")

    async with await asyncio.start_server(proxy, "127.0.0.1") as server:
        env = {"http_proxy": f"http://user:word@127.0.0.1:{server.sockets[0].getsockname()[1]}"}
        log = await output(
            f"{CURL} http://a.listed.test/ http://other.test/", network=["*.listed.test"], env=env
        )
    assert "proxied" in log and "refused a connection to 'other.test' port 80" in log
    assert [head.split()[1] for head in heads] == ["a.listed.test:80"]
    assert base64.b64encode(b"user:word").decode() in heads[0]


@pytest.mark.parametrize(("entry", "reached"), [("*.listed.test", False), ("a.listed.test", True)])
async def test_a_wildcard_never_leads_to_this_machine(output, port, monkeypatch, entry, reached):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    assert ("hello" in await output(f"{CURL} http://a.listed.test:{port}/", network=[entry])) == reached


@pytest.mark.parametrize(
    ("entry", "name", "allowed"),
    [
        ("Example.com", "example.com", True),
        ("example.com", "a.example.com", False),
        ("example.com:80", "example.com", False),
        ("*.example.com:443", "a.b.example.com", True),
        ("*.example.com", "example.com", False),
        ("*.example.com", "badexample.com", False),
    ],
)
def test_which_names_an_entry_allows(entry, name, allowed):
    assert Host.parse(entry).allows(name, 443) == allowed


@pytest.mark.parametrize("network", [False, ["listed.test"]])
async def test_a_job_has_a_localhost_of_its_own(worker_fixture, network):
    program = (
        "import socket; server = socket.create_server(('localhost', 0));"
        "socket.create_connection(('localhost', server.getsockname()[1])); socket.getservbyname('https')"
    )
    config = worker_fixture.configure("command", argv=[sys.executable, "-c", program], network=network)
    assert (await worker_fixture.run(config)).outcome == "succeeded"


async def test_a_program_inherits_nothing_from_the_gateways_first_process(output):
    script = "ls /proc/$$/fd; yes | head -1"
    assert await output(script, network=["listed.test"]) == await output(script)


@pytest.mark.parametrize(
    ("tool", "source", "script"),
    [
        ("cc", {"a.c": '#include <stdio.h>\nint main() { puts("it ran"); }'}, "cc a.c -o /tmp/a && /tmp/a"),
        (
            "javac",
            {"A.java": 'class A { public static void main(String[] a) { System.out.println("it ran"); } }'},
            "javac -d /tmp A.java && java -cp /tmp A",
        ),
        ("awk", {}, "awk 'BEGIN { print \"it ran\" }'"),
    ],
)
async def test_the_systems_own_tools_work(output, worker_fixture, tool, source, script):
    if not shutil.which(tool, path="/usr/bin"):
        pytest.skip(f"{tool} is not installed")
    worker_fixture.write(source)
    assert await output(script) == "it ran\n"


async def test_a_file_of_etc_is_shown_only_if_it_is_needed_or_listed(output):
    assert "shells" not in (await output("ls /etc")).split()
    assert "/bin/sh" in await output("cat /etc/shells", read_only=["/etc/shells"])


@pytest.mark.parametrize("folder", ["/tmp", "/dev/shm", "/dev"])
async def test_files_in_memory_are_bounded(output, folder):
    script = f"head -c 40M /dev/zero > {folder}/big || echo refused"
    assert "refused" in await output(script, limits={"memory_mib": 32})
