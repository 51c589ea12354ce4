"""Leaves work for a reviewer and for on-call, and keeps the stack running so that the user can do it in the console."""

import asyncio
import random
import shlex
from collections.abc import Iterator
from contextlib import suppress

from memind_orchestrator.client import Client
from memind_schemas.execution import Authorization, PlanExecution
from memind_schemas.plan.ops import Edit, SetNodeField
from memind_schemas.plan.requests import ClonePlan, EditPlan
from memind_schemas.runs import StartRun
from ops import portal_events, sample_plans
from ops.harness import Stack
from ops.tour.output import heading, say
from ops.tour.shadow import wired_kit
from ops.tour.sites import worker_config

_PEOPLE = {"grace": "reviewer", "lin": "auditor"}


def stay(stack: Stack) -> None:
    with suppress(KeyboardInterrupt):
        asyncio.run(_stay(stack))


async def _stay(stack: Stack) -> None:
    async with stack.client("admin") as admin, stack.worker(worker_config(stack, "plans")), wired_kit(stack):
        tokens = {role: await admin.issue_token(name, role) for name, role in _PEOPLE.items()}
        await portal_events.deliver(stack, _a_day_of_shadow_runs())
        await _halt_a_run(admin)
        await _bring_back_a_rejected_plan(admin)
        await admin.update_catalogue(sample_plans.CATALOGUE)
        await admin.create_plan(sample_plans.translations("translate-release-notes", 39, 6))
        await admin.freeze_plan("translate-release-notes")

        heading("The stack stays up until Ctrl-C. Two plans await review, and one plan's run has halted")
        say(f"console   {stack.setting('url')}/console/")
        say(f"admin     what this prints: grep ADMIN_TOKEN {shlex.quote(str(stack.data_dir / 'env'))}")
        for role, token in tokens.items():
            say(f"{role:<9} {token}")
        while stack.up.poll() is None:  # noqa: ASYNC110
            await asyncio.sleep(0.5)


def _a_day_of_shadow_runs() -> Iterator[dict]:
    """Invented reports from Portal, so that the charts have a history."""
    chance = random.Random(1)
    for number in range(600):
        run_id, age = f"earlier-{number}", chance.uniform(600, 85_000)
        at = portal_events.ago(age)
        yield portal_events.decision(run_id, portal_events.ago(age + chance.uniform(20, 90)))
        yield portal_events.sample(run_id, at=at, latencyMs=chance.randint(8, 300), sessionBucket=number)
        yield portal_events.native(run_id, "failed" if chance.random() < 0.02 else "succeeded", at)


async def _halt_a_run(admin: Client) -> None:
    """The folder is missing, so the call fails, and it is not safe to repeat."""
    await admin.clone_plan(ClonePlan("announce-in-archive", parent_id="announce"))
    digest = await _publish_to(admin, "announce-in-archive", "archive/news.txt")
    await admin.approve_plan(await admin.get_plan("announce-in-archive"))
    execution = PlanExecution(
        "announce-in-archive", digest, {}, user_id="u1", authorization=Authorization(granted=True)
    )
    await admin.start_run(StartRun.of_plan("archive-the-news", execution))


async def _bring_back_a_rejected_plan(admin: Client) -> None:
    await admin.clone_plan(ClonePlan("announce-again", parent_id="announce"))
    digest = await _publish_to(admin, "announce-again", "index.html")
    await admin.reject_plan("announce-again", digest, "The home page is edited by hand. Use the news file.")
    await _publish_to(admin, "announce-again", "news.txt")


async def _publish_to(admin: Client, plan_id: str, path: str) -> str:
    """Change the file that the plan writes, freeze the plan, and return its digest."""
    fields = {"args.path": path, "authority": [{"capability": "files", "scope": path, "verb": "update"}]}
    edits = (Edit(f"{name}:{path}", SetNodeField("publish", name, value)) for name, value in fields.items())
    await admin.edit_plan(EditPlan(plan_id, tuple(edits)))
    return (await admin.freeze_plan(plan_id)).digest
