"""Workspaces in which agents work on copies, a person edits files, and Native takes over failed tasks."""

import os
import stat
from pathlib import Path

from tests.faults.storm.history import JOURNAL, NATIVE_LEDGER, PERSON, PRIVATE, SiteTask, without_others
from tests.support import new_id

INDEX = f"index-{PRIVATE}"
"""The first file that a task replaces."""
FIRST_DRAFT = "draft-start"
"""A file that a site's first task deletes."""
NOTES = "notes"
"""A file that no task changes."""

# It replaces, deletes and adds files, deletes and adds a folder, and changes a folder's mode.
_AGENT = f"""
echo {{task}} >> {INDEX}
echo {{task}} >> ledger
rm -r draft-* pages-*
sleep {{seconds}}
mkdir -m 755 pages-{{task}}
echo {{task}} > pages-{{task}}/page
echo {{task}} > draft-{{task}}
chmod {{mode}} assets
exit {{status}}
"""


class Site:
    """A new workspace. It takes one task at a time, and records its files before and after each."""

    def __init__(self, traffic, name):
        self.name = f"site-{name}"
        self._traffic, self._history = traffic, traffic.history
        self._folder = traffic.deployment.sites / self.name
        self._tasks = self._history.site_tasks[self.name] = []
        for folder in ("assets", "pages-start"):
            (self._folder / folder).mkdir(parents=True)
        for file in (INDEX, FIRST_DRAFT, "ledger", "pages-start/page"):
            (self._folder / file).write_text("start\n")

    @property
    def task(self):
        """The latest one."""
        return self._tasks[-1]

    @property
    def has_journal(self):
        return any(self._folder.glob(f"{JOURNAL}*"))

    async def hand_off(self, run_id, *, max_attempts=1, seconds=0, status=0):
        """Have the task done, by the orchestrator or by Native. Its agent exits with `status`."""
        files = read_tree(self._folder)
        if self._tasks:
            self.task.seen.append(files)
        before = without_others(files)
        mode = "750" if before["assets"] == "folder 755" else "755"
        self._tasks.append(task := SiteTask(run_id, before, _after_agent(before, run_id, mode)))
        script = _AGENT.format(task=run_id, seconds=seconds, mode=mode, status=status)
        handoff = await self._offer(run_id, script, max_attempts=max_attempts)
        task.seen.append(read_tree(self._folder))
        task.reason = handoff.run and handoff.run.reason
        if handoff.engine == "native":
            task.answer = "native"
            self._append(NATIVE_LEDGER, run_id)
        elif task.reason == "apply_incomplete":
            task.answer = "apply_incomplete"
            task.conflicts = set((await self._traffic.nats.get_result(run_id)).conflicts)
        else:
            task.answer = handoff.run.status
        return handoff.run

    async def look_as_native(self):
        """Record the files that Native finds when it is given back another task, which a gate has declined."""
        run = (await self._offer(f"declined-{new_id()}", "true", authorized=False)).run
        if run and run.decision:  # otherwise the run never arrived, so the engine knew no workspace for it
            self.task.seen.append(read_tree(self._folder))

    def edit(self, path):
        """Append a line to a file, as a person would."""
        line = f"{PERSON}{new_id()}"
        self._append(path, line)
        self.task.edits.append((path, line))

    def _append(self, path, line):
        with (self._folder / path).open("a") as file:
            print(line, file=file)

    async def _offer(self, run_id, script, **terms):
        return await self._traffic.offer(
            run_id, script, self.name, executor="command", workspace=self.name, **terms
        )


def _after_agent(before, task, mode):
    """What `_AGENT` makes of the tree `before`."""
    line = f"{task}\n"
    return {path: text for path, text in before.items() if not path.startswith(("draft-", "pages-"))} | {
        INDEX: before[INDEX] + line,
        "ledger": before["ledger"] + line,
        f"pages-{task}": "folder 755",
        f"pages-{task}/page": line,
        f"draft-{task}": line,
        "assets": f"folder {mode}",
    }


def read_tree(root):
    """Each file's text and each folder's mode, by path. A journal is listed but not read, as it may be in use."""
    tree = {}
    for name in os.listdir(root):  # noqa: PTH208
        path = Path(root, name)
        if name.startswith(JOURNAL):
            tree[name] = "journal"
        elif path.is_dir():
            tree[name] = f"folder {stat.S_IMODE(path.stat().st_mode):o}"
            tree |= {f"{name}/{inner}": text for inner, text in read_tree(path).items()}
        else:
            tree[name] = path.read_text()
    return tree
