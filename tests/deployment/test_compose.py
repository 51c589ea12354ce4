"""Tests compose/ without Docker: checks the file's settings, and runs its commands as plain processes."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from dotenv import dotenv_values

from memind_orchestrator.client import Client
from memind_orchestrator.local import programs
from memind_orchestrator.local.stack import SERVICES
from memind_schemas.errors import SETTING_PREFIX
from ops.harness import COMMAND, clean_environment
from tests.deployment.servers import TOKENS, Deployment, cli, free_ports, listening
from tests.support import eventually, observing

ROOT = Path(__file__).parents[2]
WORKERS = ("aider", "openhands")
_VARIABLE = re.compile(r"\$\{(\w+):([-?])([^}]*)\}")


@pytest.fixture
def folder(tmp_path):
    """A fresh copy of compose/, in which `./init` has run."""
    own = shutil.ignore_patterns(".env*", "settings.env", "workspaces")
    folder = shutil.copytree(ROOT / "compose", tmp_path / "compose", ignore=own)
    subprocess.run([folder / "init"], check=True)
    return folder


def services_of(folder, moved=(), **variables):
    """The services, with variables filled in. `moved` maps containers' addresses and paths to local ones."""
    variables = dotenv_values(folder / ".env") | variables

    def value(found):
        return variables[found[1]] if found[2] == "?" else variables.get(found[1]) or found[3]

    text = (folder / "compose.yaml").read_text()
    for inside, outside in dict(moved).items():
        assert inside in text
        text = text.replace(inside, outside)
    return yaml.safe_load(_VARIABLE.sub(value, text).replace("$$", "$"))["services"]


def test_the_file_meets_the_compose_specification():
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*check, ROOT / "compose" / "compose.yaml"], check=True)


@pytest.mark.fast
def test_every_container_is_confined(folder):
    for name, service in services_of(folder).items():
        assert service["user"].split(":")[0] not in ("0", "root"), name
        assert service["read_only"] and service["cap_drop"] == ["ALL"], name
        assert service["mem_limit"] and service["pids_limit"], name
        assert not {"privileged", "cap_add", "pid", "init"} & service.keys(), name
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ())), name
        assert not any(volume.startswith("/") for volume in service.get("volumes", ())), name


@pytest.mark.fast
def test_each_service_gets_only_the_secrets_that_it_needs(folder):
    secrets = {
        name.removeprefix("MEMIND_COMPOSE_").split("_")[0].lower(): value
        for name, value in dotenv_values(folder / ".env").items()
        if name.endswith(("_TOKEN", "_PASSWORD"))
    }
    tokens = {"service", "worker", "agent", "admin", "internal"}
    needed = {
        "postgres": {"postgres", "database"},
        "broker-config": tokens,
        "nats": set(),
        "backup": {"database"},
        "restore": {"database"},
        "api": {*tokens, "database"},
        **{worker: {"worker"} for worker in WORKERS},
    }
    services = services_of(folder)
    for name, service in services.items():
        held = {secret for secret, value in secrets.items() if value in json.dumps(service)}
        assert held == needed.get(name, {"database", "internal"}), name
    for worker in WORKERS:
        assert not {*services[worker]["networks"]} & {*services["postgres"]["networks"]}


@pytest.mark.fast
def test_secrets_are_private_made_once_and_have_no_default(folder):
    written = (folder / ".env").read_text()
    assert len(set(re.findall(r"=([0-9a-f]{64})$", written, re.MULTILINE))) == 7
    assert (folder / ".env").stat().st_mode & 0o077 == 0
    subprocess.run([folder / "init"], check=True)
    assert (folder / ".env").read_text() == written
    uses = _VARIABLE.findall((folder / "compose.yaml").read_text())
    for name, kind, default in uses:
        if name.endswith(("_TOKEN", "_PASSWORD")):
            assert (kind, default) == (("-", "") if "_NEXT_" in name else ("?", "run ./init"))


@pytest.mark.fast
def test_the_exported_settings_of_another_stack_change_nothing(folder):
    exported = {SETTING_PREFIX + name.upper(): token for name, token in TOKENS.items()}
    assert services_of(folder, **exported) == services_of(folder)


@pytest.mark.fast
def test_init_renames_the_tokens_of_an_earlier_release(folder):
    current = (folder / ".env").read_text()
    (folder / ".env").write_text(current.replace("MEMIND_COMPOSE_", SETTING_PREFIX))
    subprocess.run([folder / "init"], check=True)
    assert (folder / ".env").read_text() == current
    assert (folder / ".env").stat().st_mode & 0o077 == 0


@pytest.mark.fast
@pytest.mark.parametrize("owner", ["SERVICE", "WORKER", "AGENT", "ADMIN", "INTERNAL"])
def test_a_next_token_reaches_those_who_check_or_redact_it(folder, owner):
    services = services_of(folder, **{f"MEMIND_COMPOSE_{owner}_NEXT_TOKEN": "next"})
    setting = f"{SETTING_PREFIX}{owner}_NEXT_TOKEN"
    holders = {name for name, each in services.items() if each.get("environment", {}).get(setting) == "next"}
    assert holders - {"broker-config"} == {"INTERNAL": set(), "WORKER": {"api", *WORKERS}}.get(owner, {"api"})
    assert "broker-config" in holders


@pytest.mark.fast
def test_the_images_have_the_agents_that_are_tested():
    tested = re.findall(r"^[A-Z]+=(\S+==\S+)$", (ROOT / "ops" / "install-agents").read_text(), re.MULTILINE)
    assert sorted(tested) == sorted(re.findall(r"\S+==\S+", (ROOT / "compose" / "Dockerfile").read_text()))


async def start_postgres(deployment, service, port):
    """Imitate the official image: create a superuser, run the command, and apply the init script."""
    url = f"postgresql://postgres:{service['environment']['POSTGRES_PASSWORD']}@127.0.0.1:{port}/postgres"
    await deployment.postgres(url, *service["command"][1:])
    server = programs.find("postgres")
    script = [
        server.path.with_name("psql"),
        url,
        "-v",
        "ON_ERROR_STOP=1",
        "-f",
        ROOT / "compose/database.sql",
    ]
    run(script, service["environment"] | server.environment)


def run(argv, environment):
    subprocess.run(argv, env=environment, check=True, timeout=60)


def environment_of(service, folder):
    own = {"PATH": f"{COMMAND.parent}:{clean_environment()['PATH']}", "HOME": str(folder)}
    for file in service.get("env_file", ()):
        own |= dotenv_values(folder / file)
    return own | {name: value or "" for name, value in service["environment"].items()}


def run_tool(service, given=b""):
    """Run a service of the PostgreSQL image as `docker compose run -T` would."""
    server = programs.find("postgres")
    path = {"PATH": f"{server.path.parent}:{clean_environment()['PATH']}"}
    environment = service["environment"] | server.environment | path
    return subprocess.run(
        service["entrypoint"], env=environment, input=given, capture_output=True, timeout=60
    )


def write_worker_file(folder, worker):
    """Aider and OpenHands themselves are run in tests/agents. Here a worker only has to start and be seen."""
    text = (folder / "workers" / f"{worker}.toml").read_text()
    text = text.replace('"/workspaces"', f'"{folder}/workspaces"')
    (folder / f"{worker}.toml").write_text(text.replace(f"/opt/{worker}/bin/{worker}", shutil.which("true")))
    return str(folder / f"{worker}.toml")


async def test_its_command_lines_make_a_working_deployment(folder, tmp_path):
    http, nats, postgres = free_ports(3)
    moved = {
        "postgres:5432": f"127.0.0.1:{postgres}",
        "nats:4222": f"127.0.0.1:{nats}",
        "--port=4222": f"--port={nats}, --addr=127.0.0.1",
        "api:7420": f"127.0.0.1:{http}",
        "127.0.0.1:7420": f"127.0.0.1:{http}",
        '"7420"': f'"{http}"',
        "0.0.0.0": "127.0.0.1",
        "/var/lib/nats": str(tmp_path),
    }
    services = services_of(folder, moved, AIDER_API_KEY="a-model-key", OPENHANDS_API_KEY="a-model-key")
    commands = [service.get("command") for service in services.values()]
    assert [words for words in SERVICES if words not in commands] == [], "run ops/generate"
    settings = folder / "settings.env"
    settings.write_text(settings.read_text().replace(f"# {SETTING_PREFIX}", SETTING_PREFIX))
    api, backup, restore = services["api"], services.pop("backup"), services.pop("restore")
    operator = {
        name.removeprefix(SETTING_PREFIX): value for name, value in api["environment"].items() if value
    }

    async with Deployment(tmp_path) as deployment:
        await start_postgres(deployment, services.pop("postgres"), postgres)
        configure, broker = services.pop("broker-config"), programs.find("nats-server")
        run(configure["entrypoint"], environment_of(configure, folder))
        await deployment.start(
            "nats", [broker.path, *services.pop("nats")["command"][1:]], broker.environment
        )
        await listening(nats)
        children = []
        for name, service in services.items():
            words = [
                write_worker_file(folder, name) if ".toml" in word else word for word in service["command"]
            ]
            children.append(await deployment.start(name, [COMMAND, *words], environment_of(service, folder)))
        await deployment.ready(operator["URL"])
        run(api["healthcheck"]["test"][1:], environment_of(api, folder))

        async with Client(token=operator["SERVICE_TOKEN"], url=operator["URL"]) as client:
            started = await client.start_run(observing())
            assert (await client.get_run(started.run_id)).status == "succeeded"

            async def both_workers_are_seen():
                return sorted(each.executors for each in (await client.get_fleet()).workers) == [
                    *zip(WORKERS)
                ]

            await eventually(both_workers_are_seen)
        examined = cli("doctor", "--strict", **operator)
        assert examined.returncode == 0, examined.stdout

        dump = run_tool(backup).stdout
        async with Client(token=operator["SERVICE_TOKEN"], url=operator["URL"]) as client:
            later = await client.start_run(observing())
        for child in reversed(children):
            await child.stop()
        database = {"database_url": operator["DATABASE_URL"]}
        assert run_tool(restore, dump[:-500]).returncode != 0
        assert later.run_id in cli("audit", "export", **database).stdout
        assert run_tool(restore, dump).returncode == 0
        restored = cli("audit", "export", **database).stdout
        assert started.run_id in restored and later.run_id not in restored
