"""A canary run that really changes a workspace. Its executor is a shell script, so it needs no model."""

from memind_schemas.routing import SetRouting
from ops.harness import Stack, active
from ops.tour.output import heading, say, show
from ops.tour.sites import can_run_agents, new_site

SETTINGS = {
    "execution_enabled": 1,
    "executors": "command,plan",
    "allowed_tenants": "*",
    "allowed_users": "*",
    "allowed_workspaces": "*",
}

_WORKER = """
root = "sites"
workspaces.site-a = "a"

[adapters.command]
enabled = true
argv = ["sh", "-c", 'cat "$MEMIND_JOB_INSTRUCTION_FILE" >> index.html']
"""


async def demonstrate(stack: Stack) -> None:
    heading("Canary: one user's task is handed over, and everyone else stays on Native")
    if not can_run_agents():
        return
    config, site = new_site(stack, "canary", _WORKER, "a")
    page = site / "index.html"
    page.write_text("<h1>Site A</h1>\n")

    async with stack.client("admin") as admin, stack.client() as client, stack.worker(config):
        version = (await admin.get_routing()).version
        await admin.set_routing(SetRouting(version, "canary", user_allowlist=("u1",), execution_enabled=True))
        for user in ("u2", "u1"):
            line = "<p>Now open on Sundays.</p>\n"
            await client.start_run(
                active(f"task-of-{user}", line, user=user, executor="command", workspace="site-a")
            )
            run = await client.wait_for_run(f"task-of-{user}")
            say(f"{run.run_id}: {run.status} on {run.decision.engine}  {' '.join(run.gating.explanations)}")
    show(stack, "jobs", "artifact", run.job_id, "diff")
    say(f"index.html now holds {page.read_text()!r}")
    show(stack, "audit", "replay", run.run_id)
    show(stack, "shadow", "canary")
