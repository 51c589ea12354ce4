"""`audit replay` and `audit export`, through the api, the database and export files."""

import json
import subprocess

import pytest

from memind_schemas.commands import RECORD_PORTAL_EVENT
from ops.harness import clean_environment
from tests.support import new_id, observing, refused

AWKWARD = '运行 "a","data":\\/..'


def remotely(stack, *arguments):
    """Run an `audit` command with a token but no database URL, so that it uses the api."""
    env = clean_environment(url=stack.setting("url"), admin_token=stack.setting("admin_token"))
    return subprocess.run([stack.command, "audit", *arguments], env=env, capture_output=True, text=True)


async def report(client, run_id):
    event = {
        "version": "orchestrator-event-v1",
        "eventId": new_id(),
        "runId": run_id,
        "type": "native_run_finished",
        "timestamp": "2027-01-01T00:00:00Z",
        "data": {"status": "succeeded"},
    }
    await client.send_json(RECORD_PORTAL_EVENT, json.dumps(event).encode())


@pytest.fixture
async def run(client, admin):
    run = await client.start_run(observing(AWKWARD + new_id()))
    await client.start_run(observing(run.run_id + "-another"))
    await report(client, run.run_id + "-another")
    await report(admin, run.run_id)
    return run


async def test_a_replay_shows_who_did_what_and_ends_in_the_state_that_reads_give(client, admin, run):
    replay = await admin.replay_run(run.run_id)
    assert [(moment.type, moment.actor) for moment in replay.timeline] == [
        ("workflow_run_validated", "service"),
        ("executor_job_blocked", "service"),
        ("workflow_plan_built", "service"),
        ("workflow_run_finalized", "service"),
        ("portal_event_recorded", "admin"),
    ]
    assert (replay.run, replay.jobs) == (await client.get_run(run.run_id), [await client.get_job(run.job_id)])


async def test_a_replay_stops_at_any_position_or_time(admin, run):
    early = await admin.replay_run(run.run_id, at=run.position - 3)
    assert (early.run.status, early.run.decision, early.jobs) == ("waiting", None, [])
    assert (await admin.replay_run(run.run_id, at=run.position - 4)).run is None
    assert (await admin.replay_run(run.run_id, time=run.created_at)).run.status == "succeeded"
    assert (await admin.replay_run(run.run_id, time=run.created_at.replace(year=2020))).timeline == []
    with refused("not_found"):
        await admin.replay_run(new_id())


async def test_the_api_the_database_and_any_export_give_the_same_replay(stack, run, tmp_path):
    printed = stack.cli("audit", "replay", run.run_id, "--json").stdout
    assert json.loads(printed)["run"]["status"] == "succeeded"
    assert remotely(stack, "replay", run.run_id, "--json").stdout == printed
    for name, part in (("whole", []), ("run", ["--run", run.run_id])):
        file = tmp_path / name
        assert remotely(stack, "export", "-o", file, *part).returncode == 0
        assert stack.cli("audit", "replay", run.run_id, "--json", "--file", file).stdout == printed
    assert "Run succeeded" in stack.cli("audit", "replay", run.run_id).stdout

    file.write_text(file.read_text().replace("succeeded", "failed"))
    assert "line 5" in stack.cli("audit", "replay", run.run_id, "--file", file).stderr


async def test_an_export_that_lacks_a_runs_beginning_is_refused(stack, run, tmp_path):
    file = tmp_path / "part"
    stack.cli("audit", "export", "--from", run.position, "-o", file)
    done = stack.cli("audit", "replay", run.run_id, "--file", file)
    assert (done.returncode, f"before position {run.position} are missing" in done.stderr) == (1, True)


async def test_a_token_is_enough_to_verify_but_not_to_see_private_bodies(stack, run):
    anchor = remotely(stack, "head").stdout
    assert remotely(stack, "verify", "--anchor", anchor).stdout.startswith("Intact")
    events = [
        each.stdout.split("\n")[1:-2] for each in (remotely(stack, "export"), stack.cli("audit", "export"))
    ]
    assert events[0] == events[1][: len(events[0])] != []
    done = remotely(stack, "export", "--private")
    assert (done.returncode, done.stdout, "DATABASE_URL" in done.stderr) == (1, "", True)


async def test_the_log_is_paged_by_position(admin, run):
    first = await admin.audit_events(after=run.position - 4, limit=3)
    assert [event.position for event in first.events] == list(range(run.position - 3, run.position))
    rest = await admin.audit_events(after=first.next_cursor, through=run.position)
    assert (json.loads(bytes(rest.events[0].data))["status"], rest.next_cursor) == ("succeeded", None)
    of_run = await admin.audit_events(run_id=run.run_id, after=run.position)
    assert [event.type for event in of_run.events] == ["portal_event_recorded"]
