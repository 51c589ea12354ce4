"""The console behind nginx, which terminates TLS, with the configuration that docs/console.md gives."""

import asyncio
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import trustme
from playwright.async_api import expect

from ops.browser import log_in
from ops.harness import COMMAND
from tests.console.actions import card, confirm, press, route
from tests.deployment.servers import free_ports
from tests.support import eventually

DOCS = Path(__file__).parents[2] / "docs" / "console.md"
MAIN = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off; client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    {server}
}}
"""


@pytest.fixture
async def proxy(stack, tmp_path):
    """The console's address through nginx."""
    program = shutil.which("nginx") or shutil.which(COMMAND.with_name("nginx"))
    assert program, "nginx was not found; run `ops/setup --nginx`"
    (port,) = free_ports(1)
    certificate = tmp_path / "console.pem"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    server = re.search(r"```nginx\n(.*?)```", DOCS.read_text(), re.DOTALL)[1]
    server = re.sub(r"/etc/ssl/[^;]+", str(certificate), server).replace(
        "listen 443", f"listen 127.0.0.1:{port}"
    )
    server = re.sub(r"http://127.0.0.1:\d+", stack.setting("url"), server)
    (tmp_path / "nginx.conf").write_text(MAIN.format(server=server))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:  # noqa: ASYNC220
        try:
            await eventually(listens)
            yield f"https://127.0.0.1:{port}/console/"
        finally:
            nginx.kill()


async def test_the_console_works_behind_a_tls_proxy(stack, page, proxy, admin):
    await route(admin, "shadow")
    page = await page.context.browser.new_page(ignore_https_errors=True)
    await log_in(page, f"{proxy}#/routing", await admin.issue_token("remote", "admin"))
    assert [cookie["secure"] for cookie in await page.context.cookies()] == [True]
    await press(page, "Emergency stop")
    await confirm(page, "Stop", "through the proxy")
    await expect(card(page, "History")).to_contain_text("through the proxy")

    # The stream of changes never ends, so its events arrive only if the proxy does not buffer it.
    await press(page, "Live")
    first_event = (
        "new Promise((f) => new EventSource('api/changes').addEventListener('change', (e) => f(e.data)))"
    )
    assert "position" in await asyncio.wait_for(page.evaluate(first_event), 30)
    await admin.revoke_token("remote")
    await expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
