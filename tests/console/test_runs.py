"""Runs and jobs in the console: the lists, and the pages of coding runs."""

import asyncio
from urllib.parse import urlencode

import aiohttp
import pytest
from playwright.async_api import expect

from memind_orchestrator.client import Client
from memind_schemas.execution import Authorization
from memind_schemas.output import OutputBatch
from memind_schemas.results import AttemptReport, CheckResult, Usage
from memind_schemas.workers import ClaimJobs, CommitJob, CompleteJob, Lease, ReportApplied, StartJob
from ops.browser import log_in
from tests.console.actions import MARKUP, card, confirm, press, route, row
from tests.integration.worker.worker_fixture import WorkerFixture
from tests.support import active, claim_and_start, eventually, new_id, observing

HOSTILE = {
    MARKUP: MARKUP,
    "safe\u202egpj.exe\u200b": "safe⟨U+202E⟩gpj.exe⟨U+200B⟩",
    "W" * 512: "W" * 512,
    "..": "..",
    "a/b?c=d&e#f%20+ שלום": "a/b?c=d&e#f%20+ שלום",
}


@pytest.fixture
async def routed(admin, worker):
    """Routing hands runs over, and a worker offers Aider in any workspace."""
    await route(admin, "active", execution_enabled=True)


async def start_attempt(worker, run):
    claim = ClaimJobs("w1", new_id(), ("aider",), workspaces=(run.gating.workspace,))
    [job] = (await worker.claim_jobs(claim)).jobs
    lease = job.job_id, job.lease_token
    await worker.start_job(StartJob(*lease, working_copy=True, isolated=True))
    return lease


def log_of(page):
    return page.get_by_role("group", name="Log")


async def test_hostile_ids_stay_text_and_fit_a_phone(operator, console, client):
    await operator.set_viewport_size({"width": 360, "height": 740})
    for run_id, shown in HOSTILE.items():
        await client.start_run(observing(run_id))
        await operator.goto(f"{console}#/runs")
        await operator.get_by_label("Id, or its start").fill(run_id[:-1])
        await operator.keyboard.press("Enter")
        await expect(operator.locator("tbody tr")).to_have_count(1)
        assert await operator.evaluate("document.documentElement.scrollWidth") == 360
        await operator.get_by_role("link", name=shown).click()
        await expect(operator.get_by_role("heading", level=1)).to_have_text(f"Run {shown}")
        assert await operator.evaluate("document.documentElement.scrollWidth") == 360
        await expect(operator.locator("main :is(img, b)")).to_have_count(0)


async def test_a_list_stays_live_through_a_flood_and_keeps_what_is_typed(operator, console, client):
    await operator.goto(f"{console}#/runs?taskType=flood")
    await operator.get_by_label("Id, or its start").fill("half-typed")
    reads = []
    operator.on("request", reads.append)
    await asyncio.gather(*(client.start_run(observing(task_type="flood")) for _ in range(1000)))
    last = await client.start_run(observing(task_type="flood"))
    await expect(operator.locator("tbody tr").first).to_contain_text(last.run_id)
    assert len(reads) < 100
    await expect(operator.get_by_label("Id, or its start")).to_have_value("half-typed")
    await expect(operator.get_by_label("Id, or its start")).to_be_focused()

    older = operator.get_by_role("link", name="Older").first
    await older.press("Enter")
    await expect(operator.locator("tbody")).not_to_contain_text(last.run_id)
    await expect(older).to_be_focused()
    opened = operator.locator("tbody tr").last.get_by_role("link").first
    run_id = await opened.text_content()
    await opened.press("Enter")
    await expect(card(operator, "Outcome")).to_contain_text("Observed only")
    await operator.go_back()
    await expect(operator.get_by_role("link", name=run_id)).to_be_focused()
    await expect(opened).to_be_in_viewport()


async def test_filters_combine_and_a_users_id_stays_out_of_every_url(operator, console, admin, routed):
    tenant, denied = new_id(), Authorization(granted=False)
    runs = [
        await admin.start_run(active(tenant=tenant, user=user, executor=executor, authorization=denied))
        for user, executor in (("ada-lovelace", "aider"), ("bob", "aider"), ("bob", "goosed"))
    ]
    urls = []
    operator.on("request", lambda request: urls.append(request.url))
    await operator.goto(f"{console}#/runs?status=declined&reason=gate_closed")

    async def apply(label, value, expected):
        form = operator.get_by_role("form", name="Filters")
        applied = await form.get_attribute("data-key")
        await operator.get_by_label(label, exact=True).fill(value)
        await operator.keyboard.press("Enter")
        await expect(form).not_to_have_attribute("data-key", applied)  # the new list has a new form
        shown = operator.locator("tbody td:first-child")
        await expect(shown).to_have_text([run.run_id for run in reversed(expected)])
        await expect(operator.get_by_label(label, exact=True)).to_be_focused()

    await apply("Tenant", tenant, runs)
    await apply("Executor", "aider", runs[:2])
    await apply("Workspace", runs[1].gating.workspace, runs[1:2])
    await apply("Workspace", "", runs[:2])
    await apply("Before", "2020-01-01T00:00", [])
    await apply("Before", "2999-01-01T00:00", runs[:2])
    await apply("From", "2998-01-01T00:00", [])
    await apply("From", "2020-01-01T00:00", runs[:2])
    await apply("User", "ada-lovelace", runs[:1])
    await apply("Task type", "page data", [])
    await expect(operator.get_by_text("The filter “Task type”")).to_be_visible()
    await operator.go_back()
    await expect(operator.locator("tbody tr")).to_have_count(1)
    await operator.reload()
    await expect(operator.get_by_text("so enter it again")).to_be_visible()
    assert not [url for url in [*urls, operator.url] if "lovelace" in url]


async def test_a_failed_job_leads_with_its_error_and_only_an_admin_gets_its_log_and_diff(
    stack, operator, console, admin, routed, tmp_path
):
    site = WorkerFixture(tmp_path, alias=new_id())
    site.commit({"a.txt": "same\nold\n", "gone.txt": "bye\n", "markup": f"{MARKUP}\x1b[31m\n"})
    site.shell_config(
        r"""printf 'same\nnew\n' > a.txt; rm gone.txt; cp markup 'say "hi".html'; printf '\0' > blob
        seq 500; cat markup; echo 'FATAL: no such table' >&2; exit 3"""
    )
    async with stack.worker(site.file):
        run = await admin.start_run(active(executor="command", workspace=site.alias))
        await admin.wait_for_run(run.run_id)
    await operator.goto(f"{console}#/run?id={run.run_id}")
    await expect(card(operator, "Outcome")).to_contain_text("The program exited with an error.")
    await expect(log_of(operator)).to_contain_text(f"{MARKUP}⟨U+001B⟩[31m\nFATAL: no such table")
    await expect(log_of(operator)).to_contain_text("exit status 3")
    changes = card(operator, "Changes")
    await expect(changes).to_contain_text("Discarded, not applied")
    await expect(changes.locator(".file summary")).to_have_text(
        ["a.txt+1-1", "gone.txtDeleted-1", 'say "hi".htmlAdded+1']
    )
    await expect(changes.locator(".line.added")).to_have_text(["2+new", f"1+{MARKUP}⟨U+001B⟩[31m"])
    await expect(changes).to_contain_text("as it is binary or too large: 'blob'")
    await expect(operator.locator("main :is(img, b)")).to_have_count(0)
    async with operator.expect_download() as download:
        await operator.get_by_role("link", name="diff (").click()
    assert "-old\n+new\n" in (await (await download.value).path()).read_text()

    await card(operator, "Details").get_by_role("link", name=run.job_id).click()
    await expect(operator.get_by_role("heading", level=1)).to_contain_text("Job")
    await expect(log_of(operator)).to_contain_text("FATAL: no such table")

    artifact = urlencode(
        {"jobId": run.job_id, "sha256": (await admin.get_job(run.job_id)).artifacts[0].sha256}
    )

    async def statuses():
        api, http = f"{console}api", operator.request
        result = {"data": {"runId": run.run_id}, "headers": {"Memind-Console": "1"}}
        return [
            (await http.get(f"{api}/artifact?{artifact}")).status,
            (await http.get(f"{api}/output?{urlencode({'jobId': run.job_id})}")).status,
            (await http.post(f"{api}/commands/run.result", **result)).status,
        ]

    assert await statuses() == [200] * 3
    for role in "reviewer", "auditor":
        await press(operator, "Log out")
        await expect(operator.get_by_label("Token")).to_be_visible()
        assert await statuses() == [401] * 3
        await log_in(operator, operator.url, await admin.issue_token(f"p{new_id()}", role))
        await expect(card(operator, "Attempt 1")).to_contain_text("The log is private")
        await expect(card(operator, "Changes")).to_contain_text("The diff is private")
        await expect(card(operator, "Outcome")).to_contain_text("The program exited with an error.")
        assert await statuses() == [403] * 3


async def test_a_run_is_followed_live_through_a_failed_check_to_its_commit(
    operator, console, admin, worker, routed
):
    run = await admin.start_run(active(max_attempts=2))
    await operator.goto(f"{console}#/run?id={run.run_id}")
    outcome = card(operator, "Outcome")
    await expect(outcome.get_by_role("heading")).to_have_text("Queued")
    lease = await start_attempt(worker, run)
    await expect(outcome.get_by_role("heading")).to_have_text("Running")
    await worker.append_output(Lease(*lease), OutputBatch(0, "one\r"))
    await expect(log_of(operator)).to_have_text("one")
    await worker.append_output(Lease(*lease), OutputBatch(4, "\ntwo\n"))
    await worker.append_output(Lease(*lease), OutputBatch(109, "three\n"))
    await expect(log_of(operator)).to_contain_text("100 bytes of output skipped")
    await expect(log_of(operator)).to_contain_text("three")
    assert await log_of(operator).locator("pre").first.text_content() == "one\ntwo\n"

    checks = await worker.upload_artifact(Lease(*lease), "checks", "text/plain", b"1 test failed")
    report = AttemptReport(checks=(CheckResult(MARKUP, "failed", 5),), usage=Usage(7, 1, 0.25))
    failure = {"retryable": True, "error_code": "verify_failed", "artifacts": (checks,), "report": report}
    await worker.complete_job(CompleteJob(*lease, "failed", **failure))
    await expect(log_of(operator)).to_have_text("1 test failed")
    await expect(outcome.get_by_role("heading")).to_have_text("Queued")

    lease = await start_attempt(worker, run)
    await expect(card(operator, "Attempt 2")).to_contain_text("No output yet")
    report = AttemptReport("I renamed it.", files_changed_count=2, usage=Usage(3, 1, 0.5))
    await worker.commit_job(CommitJob(*lease, report=report))
    await expect(outcome.get_by_role("heading")).to_have_text("Applying its changes")
    await expect(operator.get_by_role("button", name="Cancel run")).to_have_count(0)
    await worker.report_applied(ReportApplied("w1", run.job_id, 2, complete=True))
    await expect(outcome).to_contain_text("Its changes to 2 files were applied")
    await expect(card(operator, "The agent's last message")).to_contain_text("I renamed it.")
    await expect(card(operator, "Details")).to_contain_text("$0.75 10 tokens in, 2 out")

    await operator.get_by_role("link", name="Attempt 1", exact=True).click()
    await expect(card(operator, "Attempt 1")).to_contain_text("A check of its changes failed")
    await expect(row(card(operator, "Attempt 1"), MARKUP)).to_contain_text("Failed")
    await expect(card(operator, "The agent's last message")).to_have_count(0)


async def test_a_long_log_and_a_long_diff_are_whole(operator, console, admin, worker, routed):
    run = await admin.start_run(active())
    lease = await start_attempt(worker, run)
    log = "line\n" * 20_000 + "x" + "😀" * 50_000 + "\nthe end\n"
    diff = "diff --git a/a b/a\nnew file mode 100644\n@@ -0,0 +1,1500 @@\n" + "+diff --git a/b b/b\n" * 1500
    artifacts = [
        await worker.upload_artifact(Lease(*lease), name, "text/plain", text.encode())
        for name, text in (("log", log), ("diff", diff))
    ]
    await worker.complete_job(
        CompleteJob(*lease, "failed", error_code="constructor", artifacts=tuple(artifacts))
    )
    await operator.goto(f"{console}#/run?id={run.run_id}")
    await expect(card(operator, "Outcome")).to_contain_text("The reason given is constructor.")
    await expect(card(operator, "Outcome")).to_contain_text("Native may run the task")
    await expect(log_of(operator).locator("pre").last).to_be_in_viewport()
    assert "".join(await log_of(operator).locator("pre").all_text_contents()) == log
    await operator.locator(".file summary").press("Enter")
    await operator.get_by_role("button", name="Show more").press("Enter")
    await expect(operator.locator(".line.added")).to_have_count(1500)


async def test_a_person_cancels_a_run_and_replays_it_by_keyboard(page, console, admin, routed):
    run = await admin.start_run(active(instruction="private words"))
    await log_in(page, f"{console}#/run?id={run.run_id}", await admin.issue_token("ada", "admin"))
    await page.get_by_role("button", name="Cancel run").press("Enter")
    await expect(page.get_by_role("dialog")).to_contain_text(run.gating.workspace)
    await page.get_by_role("button", name="Cancel the run").press("Enter")
    await expect(card(page, "Outcome")).to_contain_text("Cancelled")
    await expect(card(page, "Timeline")).to_contain_text("· ada ·")
    assert "private words" not in await page.content()

    slider = page.get_by_role("slider")
    now = await slider.input_value()
    await slider.press("Home")
    await expect(page.get_by_role("region", name="Run at position")).to_contain_text("In progress")
    await expect(slider).to_be_focused()
    await page.get_by_role("link", name="Back to now").press("Enter")
    await expect(slider).to_have_value(now)


async def test_a_run_is_withdrawn_only_if_it_has_not_started(operator, console, admin, worker, routed):
    late, queued = await admin.start_run(active()), await admin.start_run(active())
    await operator.goto(f"{console}#/run?id={late.run_id}")
    await press(operator, "Withdraw")
    lease = await start_attempt(worker, late)
    await press(operator.get_by_role("dialog"), "Withdraw")
    await expect(operator.get_by_role("dialog")).to_contain_text("Not done")
    await worker.complete_job(CompleteJob(*lease, "failed"))

    await operator.goto(f"{console}#/run?id={queued.run_id}")
    await expect(card(operator, "Outcome")).to_contain_text("Queued")
    await press(operator, "Withdraw")
    await confirm(operator, "Withdraw")
    await expect(card(operator, "Outcome")).to_contain_text("withdrawn before any worker started it")


async def test_a_declined_run_names_its_closed_gates_and_who_set_each_rule(
    stack, operator, console, admin, routed
):
    queued = await admin.start_run(active())
    async with Client(token=await admin.issue_token("hopper", "admin"), url=stack.setting("url")) as hopper:
        await hopper.stop_execution()
    run = await admin.start_run(active(executor="openhands", authorization=Authorization(granted=False)))
    await route(admin, "active", execution_enabled=True)

    await operator.goto(f"{console}#/run?id={run.run_id}")
    outcome, rules = card(operator, "Outcome"), card(operator, "In force when it arrived")
    await expect(row(outcome, "Worker health")).to_contain_text("no healthy worker")
    await expect(row(outcome, "Authorization")).to_contain_text("was not granted")
    await expect(rules.locator("dt:text('Routing') + dd")).to_contain_text("by admin")
    await expect(rules.locator("dt:text('Emergency stop') + dd")).to_contain_text("by hopper")

    await operator.goto(f"{console}#/run?id={queued.run_id}")
    await expect(row(outcome, "Kill switch")).to_contain_text("closed while the run waited")
    await expect(operator.locator("main")).not_to_contain_text("Handoff allowed")


async def test_a_live_log_keeps_the_readers_place_and_its_stream_ends_with_the_session(
    operator, console, admin, worker, routed
):
    run = await admin.start_run(active())
    lease = await start_attempt(worker, run)
    await operator.goto(f"{console}#/run?id={run.run_id}")
    log, lines = log_of(operator), "line\n" * 200
    await worker.append_output(Lease(*lease), OutputBatch(0, lines))
    from_top = "log => Math.round(log.scrollHeight - log.clientHeight + log.scrollTop)"
    await expect(log).to_contain_text("line")
    assert await log.evaluate(from_top) > 1000
    await log.press("Home")
    await eventually(lambda: log.evaluate(f"log => ({from_top})(log) < 2"))
    await worker.append_output(Lease(*lease), OutputBatch(len(lines), f"{lines}more\n"))
    await expect(log).to_contain_text("more")
    assert await log.evaluate(from_top) < 2

    cookies = {each["name"]: each["value"] for each in await operator.context.cookies()}
    url = f"{console}api/output?{urlencode({'jobId': run.job_id})}"
    async with aiohttp.request("GET", url, cookies=cookies) as stream, asyncio.timeout(30):
        await press(operator, "Log out")
        assert "unauthorized" in await stream.text()
    await worker.complete_job(CompleteJob(*lease, "failed"))


async def test_a_run_shows_the_hold_that_it_left_and_later_that_it_was_deleted(
    operator, console, admin, worker, routed
):
    run = await admin.start_run(active())
    await worker.complete_job(
        CompleteJob(*await claim_and_start(worker, run), "failed", confirmed_stopped=False)
    )
    await operator.goto(f"{console}#/run?id={run.run_id}")
    await expect(card(operator, "Outcome")).to_contain_text("Native may not run the task")
    await operator.get_by_role("link", name="See the hold").click()
    await press(row(operator, run.job_id), "Release")
    await confirm(operator, "Release")
    await operator.go_back()
    await admin.delete_run(run.run_id)
    await expect(card(operator, "Outcome")).to_contain_text("This run was deleted")
