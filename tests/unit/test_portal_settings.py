import subprocess
import sys

import pytest

from memind_schemas.errors import SetupError
from tests.portals import kit_with, task

LOCAL = {"url": "http://127.0.0.1:1", "service_token": "a-token-of-the-service"}
"""No kit here is entered, so none connects to anything."""


def test_importing_the_kit_loads_no_server_code():
    program = "import sys, memind_orchestrator.portal; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    servers = {
        f"memind_orchestrator.{name}" for name in ("engine", "store", "api", "projector", "local", "cli")
    }
    assert "memind_orchestrator.portal.kit" in loaded
    assert not loaded & {*servers, "asyncpg", "memind_projections", "aiohttp.web", "memind_domain.handlers"}


@pytest.mark.parametrize(
    ("given", "declared"),
    [
        ({"url": "http://localhost:9"}, {}),
        ({"url": "http://[::1]:9/orchestrator/"}, {}),
        ({"url": "HTTPS://Orchestrator.invalid:443/"}, {"url": "https://orchestrator.invalid"}),
        ({"url": "https://b.invalid"}, {"allowed_origins": " https://a.invalid , https://B.invalid/ "}),
        ({"nats_url": "nats://127.0.0.2:9"}, {}),
        ({"nats_url": "tls://b.invalid:4222"}, {"nats_url": "tls://a.invalid, tls://b.invalid"}),
        ({"nats_url": "nats://a.invalid"}, {"allowed_origins": "nats://a.invalid:4222"}),
    ],
)
def test_loopback_and_declared_origins_are_allowed(given, declared):
    assert kit_with(arguments=given, **LOCAL | declared).routing_version is None


@pytest.mark.parametrize(
    "given",
    [
        {"url": "https://other.invalid"},
        {"url": "http://a.invalid"},
        {"url": "https://a.invalid:8443"},
        {"url": "http://localhost.other.invalid"},
        {"url": "http://127.0.0.1.other.invalid"},
        {"nats_url": "nats://a.invalid"},
        {"nats_url": "nats://127.0.0.1:9,nats://other.invalid"},
    ],
)
def test_any_other_origin_is_refused(given):
    with pytest.raises(SetupError, match="add it to MEMIND_ORCHESTRATOR_ALLOWED_ORIGINS"):
        kit_with(arguments=given, **LOCAL, allowed_origins="https://a.invalid")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"session_secret": ""}, "SESSION_SECRET: is not set"),
        ({"session_secret": "short"}, "only Portal knows"),
        ({"session_secret": LOCAL["service_token"]}, "only Portal knows"),
        ({"allowed_origins": "a.invalid"}, "ALLOWED_ORIGINS: write each address as"),
        ({"url": "http://127.0.0.1@other.invalid"}, "without credentials"),
        ({"url": "", "nats_url": "nats://127.0.0.1:1"}, "_URL: is not set"),
        ({"kill_switch": "maybe"}, "KILL_SWITCH"),
    ],
)
def test_the_error_names_the_invalid_setting(settings, message):
    with pytest.raises(SetupError, match=message):
        kit_with(**LOCAL | settings)


async def test_invalid_settings_are_ignored_while_observation_is_off():
    async with kit_with(shadow_observation_enabled="", url="nonsense", session_secret="") as kit:
        assert kit.observe(task()).reason == "not_wired"


def test_the_session_bucket_depends_on_the_secret():
    tasks = [task(session_id=f"s{number}") for number in range(50)]
    one, other = ([each.session_bucket(secret) for each in tasks] for secret in (b"one", b"other"))
    assert one != other
    assert one == [each.session_bucket(b"one") for each in tasks]
    assert len(set(one)) > 40
