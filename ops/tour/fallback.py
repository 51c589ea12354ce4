"""An agent breaks a site, a check catches it, and Native finishes the task. A shell script plays the agent."""

import sys

from memind_orchestrator.portal import Task, Work
from ops.harness import Stack
from ops.tour.output import heading, say, show
from ops.tour.shadow import wired_kit
from ops.tour.sites import can_run_agents, new_site

_PAGE = "<html><body>\n<h1>Site B</h1>\n</body></html>\n"
_CHECK = "import xml.etree.ElementTree as tree\ntree.parse('index.html')\n"
_WORKER = """
root = "sites"
workspaces.site-b = { path = "b", verify = [["python3", "check.py"]] }

[adapters.command]
enabled = true
argv = ["sed", "-i", "s|</body>|<p>Now open on Sundays.</body>|", "index.html"]
"""


async def demonstrate(stack: Stack) -> None:
    heading("Fallback: an agent breaks a site, the check catches it, and Native finishes the task")
    if not can_run_agents():
        return
    config, site = new_site(stack, "fallback", _WORKER.replace("python3", sys.executable), "b")
    page = site / "index.html"
    page.write_text(_PAGE)
    page.with_name("check.py").write_text(_CHECK)

    task = Task("opening-hours", "page_data", "u1", "session-1")
    work = Work(
        instruction="Say that we are open on Sundays.",
        executor="command",
        workspace="site-b",
        tenant_id="t1",
        authorized=True,
    )
    async with stack.worker(config), wired_kit(stack, handoff_enabled=1) as kit:
        handoff = await kit.hand_off(task, work)
        show(stack, "jobs", "artifact", handoff.run.job_id, "diff")
        show(stack, "runs", "result", task.run_id)
        say(f"The site is {'untouched' if page.read_text() == _PAGE else 'damaged'}.")
        say(f"The kit answers {handoff.engine}, because of {handoff.run.reason}.")
        if handoff.engine == "native":
            page.write_text(page.read_text().replace("</body>", "<p>Now open on Sundays.</p></body>"))
            kit.finished(task, "succeeded")
    say(f"index.html now holds {page.read_text()!r}")
    show(stack, "audit", "replay", task.run_id)
