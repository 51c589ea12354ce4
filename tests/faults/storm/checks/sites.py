"""Checks on the workspaces in which agents work on copies. They judge by the files, and not by the log."""

from tests.faults.storm.history import JOURNAL, NATIVE_LEDGER, UNAPPLIED, without_others

_COMMITTED = ("succeeded", "apply_incomplete")


def wholly_before_or_after(history):
    for task, files in _observations(history):
        if without_others(files) != task.before and (paths := _unapplied(task, files) - _edited(task, files)):
            yield f"{task.run_id} was applied in part: {sorted(paths)} are not as its agent left them"


def answer_matches_the_files(history):
    for task, files in _observations(history):
        if (changed := without_others(files) != task.before) != (task.answer in _COMMITTED):
            yield f"{task.run_id} was answered {task.answer}, and {'changed' if changed else 'left'} the files"
        elif changed and (kept := _edited(task, files)) != task.conflicts:
            yield f"{task.run_id} named the conflicts {sorted(task.conflicts)}, and not {sorted(kept)}"


def no_edit_lost(history):
    """A person's edits stay. Where one kept the agent's version out, that version is saved aside."""
    for site, tasks in history.site_tasks.items():
        files = history.sites[site]
        for path, line in (edit for task in tasks for edit in task.edits):
            if line not in files.get(path, "").splitlines():
                yield f"{site}/{path} has lost a person's edit"
    for task, files in _observations(history):
        for path in task.conflicts & task.after.keys():
            saved = (text for name, text in files.items() if _is_saved_version(name, path))
            if {path: task.after[path]} not in (without_others({path: text}) for text in saved):
                yield f"{task.run_id} has lost its agent's version of {path}"


def effects_made_once(history):
    """An agent and Native each append the task's id to a ledger."""
    for site, tasks in history.site_tasks.items():
        files = history.sites[site]
        done = (files["ledger"] + files.get(NATIVE_LEDGER, "")).splitlines()
        for task in tasks:
            if (times := done.count(task.run_id)) > 1:
                yield f"{task.run_id} was done {times} times"


def no_journal_left(history):
    for site, files in history.sites.items():
        for path in files:
            if path.startswith(JOURNAL):
                yield f"{site} still has {path}"


def _observations(history):
    """Each task with each tree that was seen after its end. The final tree belongs to a site's last task."""
    for site, tasks in history.site_tasks.items():
        for task in tasks:
            for files in [*task.seen, history.sites[site]] if task is tasks[-1] else task.seen:
                yield task, files


def _unapplied(task, files):
    found = without_others(files)
    return {path for path in found.keys() | task.after.keys() if found.get(path) != task.after.get(path)}


def _edited(task, files):
    """The paths that were not applied, and that hold a person's edit of the earlier version instead."""
    found, edited = without_others(files), {path for path, _ in task.edits}
    return {path for path in _unapplied(task, files) & edited if found.get(path) == task.before.get(path)}


def _is_saved_version(name, path):
    return name.startswith(UNAPPLIED) and name.partition("/")[2] == f"files/{path}"
