"""Each role's token reaches only that role's routes and NATS subjects."""

import json

import nats.errors
import pytest

from memind_orchestrator.client import Client
from memind_schemas import feeds
from memind_schemas.commands import COMMANDS
from memind_schemas.reads import READS
from memind_schemas.roles import ROLES
from memind_schemas.users import USER_EXPORT_PATH
from tests.support import eventually, observing, refused, run_json, take

MAY_ACT_AS = {
    "service": {"service", "reader", "result_reader", "plan_lister"},
    "worker": {"worker"},
    "agent": {"agent", "plan_reader", "result_reader", "plan_lister"},
    "admin": {
        "admin",
        "service",
        "agent",
        "reviewer",
        "auditor",
        "reader",
        "plan_reader",
        "result_reader",
        "plan_lister",
    },
}
ROUTES = [(*row.route.split(), row.role) for row in COMMANDS.values() if row.route]
ROUTES += [(row.method, row.path, row.role) for row in READS]
ROUTES += [("POST", USER_EXPORT_PATH, "admin")]


def filled(path):
    return path.replace("{", "").replace("}", "")


@pytest.mark.parametrize("role", ROLES)
async def test_over_http_a_role_reaches_only_its_routes(stack, http, role):
    headers = {"Authorization": f"Bearer {stack.setting(f'{role}_token')}"}
    for method, path, needed in ROUTES:
        async with http.request(method, filled(path), headers=headers, data=b'{"nonsense": 1}') as response:
            assert (response.status == 403) == (needed not in MAY_ACT_AS[role]), (method, path)


@pytest.mark.parametrize(
    "header", ["", "Bearer", "Bearer wrong", "Basic abc", "Bearer {internal}", "Bearer é"]
)
async def test_over_http_every_route_needs_a_roles_token(stack, http, header):
    headers = {"Authorization": header.format(internal=stack.setting("internal_token"))}
    for method, path, _ in ROUTES:
        response = await http.request(method, filled(path), headers=headers)
        assert (response.status, (await response.json())["error"]["code"]) == (401, "unauthorized")
    assert (await http.get("/readyz", headers=headers)).status == 200


@pytest.mark.parametrize("role", ROLES)
async def test_over_nats_a_role_reaches_only_its_commands(nats_as, role):
    connection = await nats_as(role)
    for name, command in COMMANDS.items():
        subject = f"memind.cmd.{name}"
        if command.role in MAY_ACT_AS[role]:
            reply = await connection.request(subject, b"[]", 5)
            assert json.loads(reply.data)["error"]["code"] == "invalid_request"
        else:
            await connection.publish(subject, b"[]")
            await eventually(lambda subject=subject: f'"{subject}"' in "".join(connection.errors))


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(
    "subject", ["memind.in.admin.run.start", "memind.proj.runs.forged", "memind.wake.run"]
)
async def test_no_role_may_publish_on_internal_subjects(nats_as, role, subject):
    connection = await nats_as(role)
    await connection.publish(subject, b"{}")
    await eventually(lambda: f'publish to "{subject}"' in "".join(connection.errors))


@pytest.mark.parametrize("role", ["worker", "agent", "admin"])
@pytest.mark.parametrize("subject", [">", "_INBOX.>", "_INBOX_internal.>", "memind.proj.>"])
async def test_other_roles_receive_only_their_own_replies(nats_as, role, subject):
    connection = await nats_as(role)
    await connection.subscribe(subject)
    await eventually(lambda: "permissions violation for subscription" in "".join(connection.errors))


async def test_portal_receives_no_other_roles_traffic(nats_as, admin, client):
    portal = await nats_as("service")
    everything = await portal.subscribe("memind.*.run.>")
    replies = await portal.subscribe("_INBOX_admin.>")
    await portal.flush()
    await admin.start_run(observing())
    own = await client.start_run(observing())
    assert json.loads((await everything.next_msg(5)).data)["runId"] == own.run_id
    assert replies.pending_msgs == 0


async def test_a_redirected_reply_stays_in_the_senders_account(nats_as, client):
    admin = await nats_as("admin")
    request = run_json()
    for target in ("memind.proj.runs.forged", "$JS.API.STREAM.PURGE.MEMIND_PROJECTIONS"):
        async with client.subscribe(feeds.RUNS) as updates:
            await admin.publish("memind.cmd.run.start", json.dumps(request).encode(), reply=target)
            await admin.request("memind.cmd.run.start", json.dumps(request).encode(), 5)
            marker = await client.start_run(observing())
            while (await take(updates, 1))[0].key != marker.run_id:
                pass
    stream = (await nats_as("service")).jetstream()
    assert (await stream.stream_info("MEMIND_PROJECTIONS")).state.first_seq == 1
    with pytest.raises(nats.js.errors.NotFoundError):
        await stream.get_last_msg("MEMIND_PROJECTIONS", "memind.proj.runs.forged")


async def test_the_engine_checks_the_role_again(nats_as):
    reply = await (await nats_as("internal")).request("memind.in.worker.run.start", b"{}", 5)
    assert json.loads(reply.data)["error"]["code"] == "forbidden"


async def test_admin_reads_the_stream_and_is_recorded_as_itself(admin):
    async with admin.subscribe(feeds.RUNS) as updates:
        run = await admin.start_run(observing())
        while (await take(updates, 1))[0].key != run.run_id:
            pass
    assert {event.actor for event in (await admin.run_events(run.run_id)).events} == {"admin"}


async def test_the_client_names_a_wrong_token_or_role_at_once(stack):
    async with Client(token=stack.setting("worker_token"), nats_url=stack.setting("nats_url")) as client:
        with refused("unauthorized", "service"):
            await client.start_run(observing())
    async with stack.client("worker") as client:
        with refused("forbidden", "service"):
            await client.start_run(observing())
