import pytest

from memind_orchestrator.settings import ServerSettings, load_file
from memind_schemas.errors import SetupError


@pytest.fixture
def load(tmp_path):
    def load(database_url="postgresql://db/memind", nats_url="nats://broker"):
        values = {"DATABASE_URL": database_url, "NATS_URL": nats_url, "INTERNAL_TOKEN": "token"}
        (tmp_path / "env").write_text("".join(f"MEMIND_ORCHESTRATOR_{n}={v}\n" for n, v in values.items()))
        return load_file(ServerSettings, tmp_path / "env")

    return load


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://memind:a:b%2F@[::1]:5432/memind?sslmode=require",
        "postgres://one:5432,two:5433/memind?target_session_attrs=primary",
        "postgresql:///memind?host=/run/postgresql",
    ],
)
def test_every_form_of_database_url_is_accepted_unchanged(load, url):
    assert load(url).database_url == url


def test_a_cluster_is_a_list_with_or_without_spaces(load):
    assert load(nats_url="tls://a:4222 , tls://b:4222,tls://c").nats_url.count("tls://") == 3


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("postgresql://memind:hush/up@db/memind", "percent-encode"),
        ("postgresql://db/memind?hush", "name=value"),
        ("postgresql://memind:hush@db/memind?channel_binding=require", "cannot enforce channel_binding"),
        (
            "postgresql://memind:hush@db/memind?sslrootcert=system&sslmode=require",
            "needs sslmode=verify-full",
        ),
        ("postgresql://memind:hush@db/memind?connect_timeout=soon", "whole number of seconds"),
    ],
)
def test_a_malformed_database_url_is_refused_without_being_quoted(load, url, advice):
    with pytest.raises(SetupError, match=advice) as caught:
        load(url)
    assert "hush" not in str(caught.value)
