"""Runs and jobs in the console: the lists, and the page of each."""

import asyncio
from urllib.parse import urlencode

import pytest
from playwright.async_api import expect

from memind_schemas.execution import Authorization
from memind_schemas.results import AttemptReport, CheckResult, Usage
from memind_schemas.workers import ClaimJobs, CommitJob, CompleteJob, Lease, ReportApplied, StartJob
from ops.browser import log_in
from tests.console.actions import MARKUP, card, press, route
from tests.support import active, new_id, observing

HOSTILE = {
    MARKUP: MARKUP,
    "safe\u202egpj.exe\u200b": "safe⟨U+202E⟩gpj.exe⟨U+200B⟩",
    "W" * 512: "W" * 512,
    "..": "..",
    "a/b?c=d&e#f%20+ שלום": "a/b?c=d&e#f%20+ שלום",
}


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

    await operator.get_by_role("link", name="Older").click()
    await expect(operator.get_by_role("link", name="Newest")).to_be_visible()
    await expect(operator.locator("tbody")).not_to_contain_text(last.run_id)


async def test_a_person_cancels_a_run_and_replays_it_by_keyboard(page, console, admin, worker):
    await route(admin, "active", execution_enabled=True)
    run = await admin.start_run(active(instruction="private words"))
    await log_in(
        page, f"{console}#/run?{urlencode({'id': run.run_id})}", await admin.issue_token("ada", "admin")
    )
    await press(page, "Cancel run")
    await press(page.get_by_role("dialog"), "Cancel the run")
    await expect(card(page, "Run")).to_contain_text("Cancelled")
    await expect(card(page, "Timeline")).to_contain_text("· ada ·")
    assert "private words" not in await page.content()

    await page.get_by_role("slider").press("Home")
    await expect(page.get_by_role("region", name="Run at position")).to_contain_text("Waiting")
    await expect(page.get_by_role("slider")).to_be_focused()
    await page.get_by_role("link", name="Back to now").click()
    await card(page, "Job").get_by_role("link").first.click()
    await expect(card(page, "Timeline")).to_contain_text("Job cancelled")


@pytest.mark.parametrize(("applied", "native_may_run"), [(True, "No"), (False, "Yes, the run had no effect")])
async def test_a_run_shows_its_attempt_and_whether_native_may_run(
    operator, console, admin, worker, applied, native_may_run
):
    await route(admin, "active", execution_enabled=True)
    workspace = new_id()
    run = await admin.start_run(active(workspace=workspace))
    [job] = (await worker.claim_jobs(ClaimJobs("w1", new_id(), ("aider",), workspaces=(workspace,)))).jobs
    lease = job.job_id, job.lease_token
    await worker.start_job(StartJob(*lease, working_copy=True, isolated=True))
    checks = await worker.upload_artifact(Lease(*lease), "checks", "text/plain", b"output")
    check = CheckResult(MARKUP, "passed" if applied else "failed", 5)
    details = {
        "artifacts": (checks,),
        "report": AttemptReport("private words", checks=(check,), usage=Usage(7, 1, None)),
    }
    if applied:
        await worker.commit_job(CommitJob(*lease, **details))
        await worker.report_applied(ReportApplied("w1", job.job_id, job.attempt, complete=True))
    else:
        await worker.complete_job(CompleteJob(*lease, "failed", error_code="verify_failed", **details))

    await operator.goto(f"{console}#/run?id={run.run_id}")
    await expect(operator.locator("dt:text('Native may run') + dd")).to_have_text(native_may_run)
    await expect(card(operator, "Job")).to_contain_text("checks, 6 bytes, attempt 1")
    await expect(card(operator, "Timeline")).to_contain_text("committed" if applied else "discarded")
    for event in await operator.locator("ol.timeline li").all():
        await event.get_by_role("link").click()
        await expect(event.locator("pre")).to_be_visible()
        assert "private words" not in await operator.content()


async def test_each_closed_gate_is_shown_beside_its_own_cause(operator, console, admin):
    await route(admin, "active", execution_enabled=True)
    run = await admin.start_run(active(executor="openhands", authorization=Authorization(granted=False)))
    await operator.goto(f"{console}#/run?id={run.run_id}")
    refusal = card(operator, "Handoff refused")
    await expect(refusal.locator("dt:text('Worker health') + dd")).to_contain_text("no healthy worker")
    await expect(refusal.locator("dt:text('Authorization') + dd")).to_contain_text("was not granted")
