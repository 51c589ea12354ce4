"""A plan is created, frozen and approved, and only then run."""

import shutil
from pathlib import Path

from memind_schemas.routing import SetRouting
from ops.harness import Stack
from ops.tour.output import heading, say, show
from ops.tour.sites import new_site

EXAMPLES = Path("examples/plans")

_WORKER = """
root = "sites"
workspaces.site-a = "a"
plans.tool_files = ["tools.py"]
"""


async def demonstrate(stack: Stack) -> None:
    heading("Plans: an agent lists its tool calls, a person approves exactly those, and then they run")
    config, site = new_site(stack, "plans", _WORKER, "a")
    (site / "draft.md").write_text("# Now open on Sundays\n\nFrom ten till four.\n")
    shutil.copy(EXAMPLES / "tools.py", config.parent)

    async with stack.client("admin") as admin, stack.worker(config):
        version = (await admin.get_routing()).version
        await admin.set_routing(SetRouting(version, "shadow", execution_enabled=True))
        show(stack, "catalogue", "import", "--config", config)
        show(stack, "plans", "create", EXAMPLES / "announce.yaml")
        show(stack, "plans", "freeze", "announce")
        show(stack, "plans", "run", "announce", "--user", "u1", expect=1)
        show(stack, "plans", "approve", "announce", "--digest", (await admin.plan_status("announce")).digest)
        show(stack, "plans", "run", "announce", "--user", "u1")
    say(f"news.txt now holds {(site / 'news.txt').read_text()!r}")
