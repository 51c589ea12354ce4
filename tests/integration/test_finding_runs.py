"""Finding runs by tenant, workspace, executor, time and user."""

import json
from datetime import UTC, datetime, timedelta, timezone

import pytest

from memind_domain.log import chain
from tests.support import active, eventually, new_id, observing, refused


async def found(client, **filters):
    return [run.run_id for run in (await client.list_runs(**filters)).runs]


async def test_filters_combine_and_page(stack, client):
    tenant, site = f"a&b={new_id()}", new_id()
    requests = [
        active(tenant=tenant, workspace=site, executor="aider"),
        active(tenant=tenant, workspace=site, executor="goosed"),
        active(tenant=tenant, workspace=new_id(), executor="aider"),
        active(tenant=new_id(), workspace=site, executor="aider"),
        observing(),
    ]
    a, b, c, d, _ = [(await client.start_run(request)).run_id for request in requests]
    assert await found(client, tenant_id=tenant) == [c, b, a]
    assert await found(client, workspace=site) == [d, b, a]
    assert await found(client, tenant_id=tenant, workspace=site, executor="aider") == [a]
    first = await client.list_runs(tenant_id=tenant, limit=2)
    assert await found(client, tenant_id=tenant, after=first.next_cursor) == [a]

    await client.delete_run(b)
    listed = stack.cli("runs", "list", "--tenant", tenant, "--since", "2020-01-01", "--json", check=True)
    assert [run["runId"] for run in json.loads(listed.stdout)["runs"]] == [c, a]


async def test_since_includes_its_instant_and_until_does_not(client, http):
    task_type, runs = new_id(), []
    for _ in range(3):
        runs.append(await client.start_run(observing(task_type=task_type)))
        await eventually(lambda: datetime.now(UTC) > runs[-1].created_at + timedelta(milliseconds=2))
    a, b, c = (run.run_id for run in runs)
    middle = runs[1].created_at.astimezone(timezone(timedelta(hours=8)))
    assert await found(client, task_type=task_type, since=middle) == [c, b]
    assert await found(client, task_type=task_type, until=middle) == [a]
    assert await found(client, task_type=task_type, since=middle, until=runs[2].created_at) == [b]
    always = {"since": datetime.min.replace(tzinfo=UTC), "until": datetime.max.replace(tzinfo=UTC)}
    assert await found(client, task_type=task_type, **always) == [c, b, a]
    reply = await http.get("/v1/runs", params={"taskType": task_type, "until": chain.epoch_ms(middle)})
    assert [run["runId"] for run in (await reply.json())["runs"]] == [a]
    with refused("invalid_request", "later than until"):
        await client.list_runs(since=middle, until=runs[0].created_at)


@pytest.mark.parametrize("time", ["yesterday", "20270101", "2027-01-01T10:00:00"])
async def test_a_time_that_is_unclear_is_refused(http, time):
    reply = await http.get("/v1/runs", params={"since": time})
    assert (reply.status, (await reply.json())["error"]["message"][:6]) == (400, "since:")


async def test_an_admin_finds_a_users_runs_with_the_id_in_no_url(stack, admin, http):
    user = new_id()
    requests = active(user=user), active(user=new_id()), active(user=user, tenant="t2"), active(user=user)
    a, _, b, c = [(await admin.start_run(request)).run_id for request in requests]
    first = await admin.list_user_runs(user, limit=2)
    rest = await admin.list_user_runs(user, after=first.next_cursor)
    assert [run.run_id for run in first.runs + rest.runs] == [c, b, a]
    assert (await admin.list_user_runs(new_id())).runs == []
    listed = stack.cli("runs", "list", "--user", user, "--tenant", "t2", "--json", check=True)
    assert [run["runId"] for run in json.loads(listed.stdout)["runs"]] == [b]

    headers = {"Authorization": f"Bearer {admin.token}"}
    for method, path in (("GET", "/v1/runs"), ("POST", "/v1/users/runs"), ("POST", "/v1/users/export")):
        assert (await http.request(method, path, params={"userId": user}, headers=headers)).status == 400
