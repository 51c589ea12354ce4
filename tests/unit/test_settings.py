import os

import pytest

from memind_orchestrator import settings as service_settings
from memind_orchestrator.known_settings import SETTINGS_CLASSES
from memind_orchestrator.portal import settings as portal_settings
from memind_orchestrator.settings import ClientSettings, EngineSettings, Settings, Tokens, load
from memind_orchestrator.worker.redaction import Redactor
from memind_orchestrator.worker.settings import our_secrets
from memind_schemas.errors import SETTING_PREFIX, SetupError

USERS = ("service", "worker", "agent", "admin", "internal")


@pytest.fixture(autouse=True)
def setting(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(SETTING_PREFIX)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(f"{SETTING_PREFIX}DATA_DIR", str(tmp_path))
    return lambda name, value: monkeypatch.setenv(SETTING_PREFIX + name.upper(), value)


def test_an_env_file_saved_on_windows_reads_the_same(tmp_path):
    text = f'\ufeff{SETTING_PREFIX}URL = http://here/ \r\nexport {SETTING_PREFIX.lower()}service_token="secret"\r\n'
    (tmp_path / "env").write_bytes(text.encode())
    settings = load(ClientSettings)
    assert (settings.url, settings.token("service")) == ("http://here", "secret")


def test_an_env_file_in_another_encoding_is_named(tmp_path):
    (tmp_path / "env").write_text(f"{SETTING_PREFIX}URL=http://here\n", encoding="utf-16")
    with pytest.raises(SetupError, match="env cannot be read; save it as UTF-8"):
        load(ClientSettings)


def test_local_tokens_are_not_sent_to_another_deployment(tmp_path, setting):
    (tmp_path / "env").write_text(f"{SETTING_PREFIX}SERVICE_TOKEN=local\n")
    setting("url", "https://elsewhere.example")
    assert load(ClientSettings).token("service") is None


@pytest.mark.parametrize(
    ("token", "cause"), [("service" * 4, "are equal"), ("short", "16"), ("a b" * 9, "spaces")]
)
def test_a_weak_token_is_refused_by_name_and_not_shown(setting, token, cause):
    for user in USERS:
        setting(f"{user}_token", user * 4)
    setting("admin_token", token)
    with pytest.raises(SetupError, match=f"{SETTING_PREFIX}ADMIN_TOKEN.*{cause}") as caught:
        load(Tokens)
    assert token not in str(caught.value)


def test_every_bad_setting_is_named_at_once(setting):
    setting("max_backlog", "lots")
    with pytest.raises(
        SetupError, match=f"{SETTING_PREFIX}DATABASE_URL: is not set.*{SETTING_PREFIX}MAX_BACKLOG"
    ):
        load(EngineSettings)


def test_the_doctor_and_the_docs_know_every_class_of_settings():
    values = [*vars(service_settings.classes).values(), *vars(portal_settings).values()]
    defined = {value for value in values if isinstance(value, type) and Settings in value.__mro__[1:]}
    assert set(SETTINGS_CLASSES) == defined


def test_a_next_token_may_equal_only_its_own_roles(setting):
    for user in USERS:
        setting(f"{user}_token", user * 4)
    setting("admin_next_token", "admin" * 4)
    assert [token.name for token in load(Tokens).held() if token.owner == "admin"] == ["admin", "admin_next"]
    setting("admin_next_token", "worker" * 4)
    with pytest.raises(SetupError, match=r"WORKER_TOKEN and \w+ADMIN_NEXT_TOKEN are equal"):
        load(Tokens)


def test_a_worker_redacts_both_tokens_of_a_rotation(setting):
    setting("worker_token", "the-current-token")
    setting("worker_next_token", "the-following-token")
    assert Redactor(our_secrets()).redact(b"the-current-token the-following-token") == b"[secret] [secret]"
