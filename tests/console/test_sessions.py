"""Log-in, session cookies and CSRF protection, over plain HTTP."""

import aiohttp
import pytest
from aiohttp.test_utils import unused_port

from memind_schemas.errors import SETTING_PREFIX
from tests.support import eventually, extra_process

CSRF_HEADER = {"Memind-Console": "1"}


@pytest.fixture
async def call(console):
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as http:

        async def call(method, path, cookie=None, headers=CSRF_HEADER, base=console, **options):
            headers = headers | ({"Cookie": f"memind_console={cookie}"} if cookie else {})
            async with http.request(method, base + path, headers=headers, **options) as response:
                await response.read()
                return response

        yield call


@pytest.fixture
def log_in(call):
    async def log_in(token, **headers):
        response = await call(
            "POST", "api/session", headers=CSRF_HEADER | {"Authorization": f"Bearer {token}"} | headers
        )
        return response.cookies["memind_console"]

    return log_in


async def test_the_cookie_has_its_security_flags_and_is_valid_only_for_the_console(stack, call, log_in):
    token = stack.setting("admin_token")
    cookie = await log_in(token)
    assert (cookie["httponly"], cookie["samesite"], cookie["path"]) == (True, "Strict", "/console")
    assert token not in cookie.value and token.encode().hex() not in cookie.value
    assert not cookie["secure"]
    assert (await log_in(token, Origin="https://console.example"))["secure"]

    assert (await call("GET", "api/reads/ListRuns", cookie.value)).status == 200
    assert (await call("GET", "/v1/runs", cookie.value, base=stack.setting("url"))).status == 401
    for lasting in "token.issue", "webhook.add":
        assert (await call("POST", f"api/commands/{lasting}", cookie.value)).status == 404


@pytest.mark.parametrize("role", ["service", "worker", "agent"])
async def test_a_programs_token_does_not_log_in(stack, call, role):
    response = await call(
        "POST",
        "api/session",
        headers=CSRF_HEADER | {"Authorization": f"Bearer {stack.setting(f'{role}_token')}"},
    )
    assert (response.status, dict(response.cookies)) == (403, {})


@pytest.mark.parametrize("headers", [{}, CSRF_HEADER | {"Sec-Fetch-Site": "same-site"}])
async def test_a_command_from_another_origin_is_refused(stack, call, log_in, admin, headers):
    cookie, before = await log_in(stack.setting("admin_token")), await admin.get_routing()
    assert (await call("POST", "api/commands/routing.stop", cookie.value, headers)).status == 403
    assert await admin.get_routing() == before


async def test_a_session_has_its_holders_role_and_no_other(call, log_in, admin):
    cookie = (await log_in(await admin.issue_token("only.reads", "auditor"))).value
    assert (await call("GET", "api/reads/GetStatus", cookie)).status == 200
    assert (await call("GET", "api/reads/GetRouting", cookie)).status == 403
    assert (await call("POST", "api/queries/GetRoutingVersion", cookie, json={"version": 0})).status == 403
    assert (await call("POST", "api/commands/routing.stop", cookie)).status == 403
    for altered in (f"{cookie[:64]}.{b'admin'.hex()}", f"{cookie[:64]}.00ff", "nonsense", None):
        assert (await call("GET", "api/session", altered)).status == 401


async def test_a_session_ends_on_log_out_on_expiry_and_when_its_token_is_revoked(call, log_in, admin, db):
    token = await admin.issue_token("leaver", "admin")
    aged = (await log_in(token)).value
    await db.execute("update memind_orchestrator.console_sessions set expires_at = now()")
    assert (await call("GET", "api/session", aged)).status == 401

    left, stayed = (await log_in(token)).value, (await log_in(token)).value
    await call("DELETE", "api/session", left)
    assert [(await call("GET", "api/session", each)).status for each in (left, stayed)] == [401, 200]

    await admin.revoke_token("leaver")
    await admin.issue_token("leaver", "admin")
    assert (await call("GET", "api/session", stayed)).status == 401


async def test_another_api_process_honours_the_session(stack, call, log_in):
    cookie = (await log_in(stack.setting("admin_token"))).value
    port = unused_port()

    async def answer():
        try:
            return await call("GET", "api/session", cookie, base=f"http://127.0.0.1:{port}/console/")
        except aiohttp.ClientConnectorError:
            return None

    with extra_process(stack, "api", env=stack.environment | {f"{SETTING_PREFIX}HTTP_PORT": str(port)}):
        assert (await eventually(answer, 90)).status == 200


async def test_the_root_redirects_to_a_page_with_a_strict_content_security_policy(stack, call, console):
    response = await call("GET", "/", base=stack.setting("url"))
    policy = response.headers["Content-Security-Policy"]
    assert str(response.url) == console
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert (await call("GET", "", headers={"If-None-Match": response.headers["ETag"]})).status == 304
