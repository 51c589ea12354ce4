"""Named tokens for people, and what each of their roles may do."""

import json
import secrets
import subprocess

import pytest
from aiohttp.test_utils import unused_port

from memind_orchestrator.client import Client
from memind_schemas.commands import COMMANDS
from memind_schemas.reads import GET_ROUTING, READS
from ops.harness import clean_environment
from tests.support import extra_process, observing, refused


@pytest.fixture
def name():
    return f"mo.{secrets.token_hex(8)}@example.com"


def as_person(stack, token, *arguments):
    env = clean_environment(url=stack.setting("url"), token=token)
    return subprocess.run([stack.command, *arguments], env=env, capture_output=True, text=True)


async def test_the_log_names_the_person_as_actor_and_never_holds_their_token(stack, admin, db, name):
    token = stack.cli("tokens", "issue", f" {name.upper()} ", "--role", "Admin").stdout.strip()
    run = json.loads(as_person(stack, token, "runs", "start", "--json").stdout)
    assert {moment.actor for moment in (await admin.replay_run(run["runId"])).timeline} == {name}
    assert name in stack.cli("tokens", "list").stdout

    secret = token.rpartition("_")[2]
    holding = "select count(*) from memind_orchestrator.events where position($1 in body || coalesce(private, '')) > 0"
    assert (await db.fetchval(holding, name.encode()), await db.fetchval(holding, secret.encode())) == (1, 0)
    assert secret not in stack.log_file.read_text()


@pytest.mark.parametrize("role", ["auditor", "reviewer"])
async def test_an_auditor_only_reads_and_a_reviewer_also_reviews(admin, http, name, role):
    headers = {"Authorization": f"Bearer {await admin.issue_token(name, role)}"}

    async def admitted(method, path):
        async with http.request(method, path.replace("{", "").replace("}", ""), headers=headers) as response:
            return response.status not in (401, 403)

    reviewing = ("reviewer", "plan_reader", "result_reader") if role == "reviewer" else ()
    for command in COMMANDS.values():
        if command.route:
            assert await admitted(*command.route.split()) == (command.role in reviewing), command.name
    for read in READS:
        assert await admitted(read.method, read.path) == (
            read.role in ("reader", "plan_lister", "auditor", *reviewing)
        ), read.path
    assert await admitted("GET", "/v1/runs")
    assert not await admitted("GET", GET_ROUTING.path)
    assert not await admitted("GET", f"/v1/executor-jobs/j/artifacts/{'0' * 64}")


async def test_an_auditors_token_is_enough_to_verify(stack, admin, name):
    assert as_person(stack, await admin.issue_token(name, "auditor"), "audit", "verify").stdout.startswith(
        "Intact"
    )


async def test_a_revocation_holds_at_once_on_every_api(stack, admin, name):
    port = unused_port()
    token = await admin.issue_token(name, "admin")
    with extra_process(stack, "api", env=stack.environment | {"MEMIND_ORCHESTRATOR_HTTP_PORT": str(port)}):
        async with (
            Client(token=token, url=stack.setting("url")) as first,
            Client(token=token, url=f"http://127.0.0.1:{port}", timeout=60) as second,
        ):
            for client in (first, second):
                await client.start_run(observing())
            assert not (await first.revoke_token(name)).active
            await admin.issue_token(name, "admin")
            for client in (first, second):
                with refused("unauthorized", "revoked"):
                    await client.start_run(observing())


async def test_a_token_is_refused_under_another_name(stack, admin, name):
    await admin.issue_token(f"other{name}", "admin")
    token = (await admin.issue_token(name, "auditor")).replace(name, f"other{name}")
    async with Client(token=token, url=stack.setting("url")) as client:
        with refused("unauthorized"):
            await client.list_runs()
