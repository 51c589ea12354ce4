"""Exporting and erasing a user."""

import asyncio
import json
import stat
from collections import defaultdict

import asyncpg
import pytest

from memind_orchestrator.api.user_export import RUNS_AT_ONCE
from memind_orchestrator.engine.routing_history import VERSIONS_PER_CALL
from memind_orchestrator.engine.user_erasure import RUNS_PER_CALL
from memind_schemas import commands, feeds
from memind_schemas.gates import SetGates
from memind_schemas.output import OutputBatch
from memind_schemas.pages import PAGE_BYTES
from memind_schemas.results import AttemptReport
from memind_schemas.routing import SetRouting
from memind_schemas.users import (
    EraseUser,
    ExportedArtifact,
    ExportedEvent,
    ExportedOutput,
    ExportedRun,
    UserData,
)
from memind_schemas.workers import CompleteJob, Lease, ReportProgress
from tests.scanning import places_holding
from tests.support import (
    active,
    claim_and_start,
    new_id,
    paused,
    refused,
    take,
    wait_until_published,
)

SETTINGS = {"worker_timeout_ms": 600_000}
ROUTING_SUBJECT = "memind.proj.routing.current"


@pytest.fixture(scope="module")
def stack(open_stack):
    return open_stack


@pytest.fixture
def user():
    return f"user-{new_id()}"


async def list_in_routing(admin, *users):
    version = (await admin.get_routing()).version
    snapshot = await admin.set_routing(
        SetRouting(version, "active", user_allowlist=users, execution_enabled=True)
    )
    return snapshot.version


async def list_in_gates(admin, *users):
    await admin.set_gates(SetGates((await admin.get_gates()).version, "a test", allowed_users=("*", *users)))


async def roll_back(admin, version):
    now = (await admin.get_routing()).version
    return (await admin.roll_back_routing(expected_version=now, to_version=version)).user_allowlist


async def finished_run(admin, worker, user):
    """A run with the user's id in every kind of content."""
    run = await admin.start_run(active(instruction=f"instruction of {user}", user=user))
    lease = await claim_and_start(worker, run)
    await worker.report_progress(ReportProgress(*lease, 1, message=f"message of {user}"))
    await worker.append_output(Lease(*lease), OutputBatch(0, f"output of {user}"))
    diff = await worker.upload_artifact(
        Lease(*lease), "diff", "text/x-diff", f"diff of {user}".encode() + b"\xff"
    )
    report = AttemptReport(f"summary of {user}")
    await worker.complete_job(CompleteJob(*lease, "succeeded", artifacts=(diff,), report=report))
    return run, lease


async def cli(stack, *arguments, check=True):
    return await asyncio.to_thread(stack.cli, *arguments, check=check)


async def test_an_erased_user_is_nowhere_and_everything_else_still_works(
    stack, admin, worker, user, tmp_path
):
    other = f"other-{new_id()}"
    listed = await list_in_routing(admin, user, other)
    await list_in_gates(admin, user, other)
    run, _ = await finished_run(admin, worker, user)
    kept, _ = await finished_run(admin, worker, other)
    anchor = await admin.audit_head()
    everywhere = {"events", "artifacts", "job_output", "routing", ROUTING_SUBJECT}
    assert await places_holding(stack, user) == everywhere

    dry_run = await cli(stack, "users", "erase", user)
    assert "would erase 1 run," in dry_run.stdout
    assert await admin.audit_head() == anchor

    async with admin.subscribe(feeds.ROUTING) as updates:
        erased = await cli(stack, "users", "erase", user, "--apply", "--json")
        assert (await take(updates, 1))[0].state.user_allowlist == (other,)
    receipt = json.loads(erased.stdout)["receipt"]
    assert receipt["erased"] == {"runs": 1, "routingVersions": 1, "gatesVersions": 1}
    assert await places_holding(stack, user) == set()
    assert await places_holding(stack, other) == everywhere
    assert user not in erased.stdout + erased.stderr + stack.log_file.read_text()

    assert await roll_back(admin, listed) == (other,)
    assert (await admin.get_gates()).allowed_users == ("*", other)
    assert (await admin.replay_run(run.run_id)).erased.cause == "user_erased"
    assert "routing_set" in [rule.type for rule in (await admin.replay_run(kept.run_id)).handoff.rules]
    anchors = "--anchor", anchor, "--anchor", "{position}:{hash}".format(**receipt["anchor"])
    await cli(stack, "audit", "verify", *anchors)
    await cli(stack, "audit", "export", "--private", "-o", export := tmp_path / "log.jsonl")
    await cli(stack, "audit", "verify", export, *anchors)
    assert (user in export.read_text(), other in export.read_text()) == (False, True)
    await cli(stack, "projections", "rebuild", "all")
    assert await places_holding(stack, user) == set()


async def test_an_export_has_the_users_content_and_nobody_elses(stack, admin, worker, user, tmp_path):
    other = new_id()
    version = await list_in_routing(admin, user, other)
    run, (_, lease_token) = await finished_run(admin, worker, user)
    declined = await admin.start_run(active(user=user, portal_gate_open=False))
    await finished_run(admin, worker, other)

    *lines, receipt = [line async for line in admin.export_user(user)]
    assert (lines[0].listed_in, lines[0].version) == ("routing", version)
    assert [line.run.run_id for line in lines if hasattr(line, "run")] == [run.run_id, declined.run_id]
    assert [line.content for line in lines if hasattr(line, "content")] == [
        f"diff of {user}".encode() + b"\xff"
    ]
    assert (receipt.exported, receipt.artifacts) == (UserData(2, 1, 0), 1)

    await cli(stack, "users", "export", user, "-o", file := tmp_path / "user.jsonl")
    text = file.read_text()
    assert all(f"{kind} of {user}" in text for kind in ("instruction", "message", "output", "summary"))
    assert other not in text and lease_token not in text
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


async def test_each_line_of_a_long_export_names_its_own_run(admin, worker, user):
    declined = [admin.start_run(active(user=user, portal_gate_open=False)) for _ in range(RUNS_AT_ONCE - 1)]
    await asyncio.gather(*declined)
    run_ids, stored = [], {}
    for number in range(3):  # in two batches, the second of which is over a page
        run = await admin.start_run(active(user=user))
        run_ids.append(run.run_id)
        lease = await claim_and_start(worker, run)
        await worker.append_output(Lease(*lease), OutputBatch(0, run.run_id))
        for name in ("log", "diff", "checks"):
            stored[run.run_id, name] = f"{number} {name}".encode().ljust(PAGE_BYTES // 4)
            await worker.upload_artifact(Lease(*lease), name, "text/plain", stored[run.run_id, name])
        await worker.complete_job(CompleteJob(*lease, "succeeded", report=AttemptReport(run.run_id)))

    lines = defaultdict(list)
    async for line in admin.export_user(user):
        lines[type(line)].append(line)
    listed = (await admin.list_user_runs(user)).runs
    assert [line.run.run_id for line in lines[ExportedRun]] == [run.run_id for run in reversed(listed)]
    assert [line.result.summary for line in lines[ExportedRun][-3:]] == run_ids
    assert {(line.run_id, line.artifact.name): line.content for line in lines[ExportedArtifact]} == stored
    assert {line.run_id: line.text for line in lines[ExportedOutput]} == {each: each for each in run_ids}
    assert all(line.run_id in line.stream for line in lines[ExportedEvent] if line.stream.startswith("run/"))
    assert len({line.position for line in lines[ExportedEvent]}) == len(lines[ExportedEvent])


async def test_a_mistyped_id_is_said_to_match_nothing(stack, admin, user):
    await admin.start_run(active(user=user, portal_gate_open=False))
    assert "match exactly" in (await cli(stack, "users", "erase", f"{user} ", "--apply")).stderr
    assert "match exactly" in (await cli(stack, "users", "export", user.upper())).stderr
    assert "match exactly" not in (await cli(stack, "users", "erase", user)).stderr


@pytest.mark.parametrize("start", ['","fingerprint":"', "\\é\u202e😀,", "' or ''='"])
async def test_a_user_is_matched_by_their_whole_id_whatever_it_holds(admin, user, start):
    wanted, longer = start + user, start + user + "2"
    await list_in_routing(admin, wanted, longer)
    runs = [await admin.start_run(active(user=each, portal_gate_open=False)) for each in (wanted, longer)]
    assert (await admin.erase_user(wanted, apply=True)).receipt.erased == UserData(1, 1, 0)
    assert (await admin.get_routing()).user_allowlist == (longer,)
    assert [run.run_id for run in (await admin.list_user_runs(longer)).runs] == [runs[1].run_id]


async def test_an_id_that_is_also_a_word_of_the_stored_format_matches_nothing(admin):
    assert (await admin.erase_user("ids")).found == UserData(0, 0, 0)
    with refused("invalid_request", "stands for all"):
        await admin.erase_user("*", apply=True)


async def test_open_runs_are_cancelled_and_erased_once_they_have_ended(stack, admin, worker, user):
    await list_in_routing(admin, user)
    queued, running = [await admin.start_run(active(user=user)) for _ in range(2)]
    lease = await claim_and_start(worker, running)
    assert (await admin.erase_user(user)).open_run_ids == [queued.run_id, running.run_id]

    erasure_id = new_id()
    waited = await cli(
        stack, "users", "erase", user, "--apply", "--wait", 0, "--erasure-id", erasure_id.upper(), check=False
    )
    assert (waited.returncode, running.run_id in waited.stderr, queued.run_id in waited.stderr) == (
        1,
        True,
        False,
    )
    assert (await admin.get_job(running.job_id)).stop_requested == "cancel_requested"
    assert (await admin.get_routing()).user_allowlist == ()

    await worker.complete_job(CompleteJob(*lease, "cancelled"))
    receipt = (await admin.erase_user(user, apply=True, erasure_id=erasure_id)).receipt
    assert receipt.erased == UserData(2, 1, 0)
    assert (await admin.erase_user(user, apply=True, erasure_id=erasure_id)).receipt == receipt

    await admin.start_run(active(user=user, portal_gate_open=False))
    with refused("idempotency_conflict", "has finished"):
        await admin.erase_user(user, apply=True, erasure_id=erasure_id)


async def test_erasures_at_once_and_in_turn_bring_nobody_back_and_end_no_emergency_stop(stack, admin):
    *erased, last, kept = users = [new_id() for _ in range(5)]
    listed = await list_in_routing(admin, *users)
    await admin.stop_execution()
    await asyncio.gather(*(admin.erase_user(each, apply=True) for each in erased))
    await admin.erase_user(last, apply=True)
    now = await admin.get_routing()
    assert (now.user_allowlist, now.stopped, now.execution_enabled) == ((kept,), True, False)
    for version in reversed(range(listed, now.version + 1)):
        assert set(await roll_back(admin, version)) == {kept}
    await cli(stack, "audit", "verify")


async def test_the_database_removes_no_private_body_without_its_replacement_and_verify_notices(
    stack, admin, db
):
    await list_in_routing(admin)
    position = (await admin.get_routing()).position
    await list_in_routing(admin)
    change = "update memind_orchestrator.events set private = $2, private_digest = sha256(private) where position = $1"
    with pytest.raises(asyncpg.InsufficientPrivilegeError, match="replacement"):
        await db.execute(change, position, None)

    body = await db.fetchval("select private from memind_orchestrator.events where position = $1", position)
    await db.execute("set session_replication_role = replica")  # no trigger fires
    await db.execute(change, position, None)
    verified = await cli(stack, "audit", "verify", check=False)
    await db.execute(change, position, body)
    assert (verified.returncode, f"position {position}" in verified.stderr) == (1, True)


async def test_an_erasure_goes_on_after_a_crash_and_gives_no_receipt_before_the_stream_is_clean(
    stack, admin, user
):
    for number in range(VERSIONS_PER_CALL + 1):
        await list_in_routing(admin, user, f"another-{number}")
    count = RUNS_PER_CALL + 5
    await asyncio.gather(*(admin.start_run(active(user=user, portal_gate_open=False)) for _ in range(count)))
    await wait_until_published(stack)
    first = await admin.send(commands.ERASE_USER, EraseUser(user, apply=True))
    assert (first.runs_left, first.receipt) == (5, None)

    with paused(stack.processes()["projector routing"]), refused("projection_lagging", "routing projector"):
        async with stack.client("admin", nats=False, timeout=3) as impatient:
            await impatient.erase_user(user, apply=True, erasure_id=first.erasure_id)
    stack.processes()["engine"].kill()

    async with stack.client("admin", timeout=60) as patient:
        done = await patient.erase_user(user, apply=True, erasure_id=first.erasure_id)
    assert done.receipt.erased == UserData(count, VERSIONS_PER_CALL + 1, 0)
    assert await places_holding(stack, user) == set()
