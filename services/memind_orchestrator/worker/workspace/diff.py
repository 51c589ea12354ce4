"""Renders a change set as a patch that `git apply` accepts.

Lines that start with "[worker]" come first, and name whatever the patch does not show. Git ignores them.
"""

import os
import re
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from threading import Event

from memind_orchestrator.worker.workspace import paths
from memind_orchestrator.worker.workspace.change_set import Change, ChangeSet
from memind_orchestrator.worker.workspace.errors import WorkspaceError, raise_if_set, translate_os_errors
from memind_orchestrator.worker.workspace.policy import Reason
from memind_orchestrator.worker.workspace.versions import Version, is_folder

MAX_COMPARED_BYTES = 64 * 1024 * 1024
MAX_COMPARED_FILES = 5000
LAST_NOTE_BYTES = 64
TOO_LONG = "the diff would be too long"
WITHHELD: dict[Reason, str] = {
    "excluded": "it is excluded",
    "git": "it is part of a git repository's own data",
    "git_hook": "git would run it",
    "protected": "it is in a protected path",
    "read_only": "it is in a read-only folder",
    "reserved": "its name is reserved",
    "special_file": "it is a special file",
}


def unified_diff(change_set: ChangeSet, max_bytes: int, stop: Event | None = None) -> bytes:
    """At most `max_bytes`. A file's patch is either whole or left out, and then the file is named."""
    with translate_os_errors("make the diff"):
        texts, unshown = _select(change_set, stop)
        patches = list(zip((change for change, _, _ in texts), _patches(texts, stop), strict=True))
    notes = [
        f"[worker] not applied, as {WITHHELD[reason]}: {path!r}\n".encode()
        for path, reason in sorted(change_set.withheld.items())
    ]
    other_notes = [_note(change, why) for change, why in sorted(unshown, key=lambda pair: pair[0].ignored)]
    size = sum(map(len, chain(notes, other_notes)))
    # Names may take up to half of the space from patches. The largest patches give way first.
    room = max_bytes - min(size, max_bytes // 2) - LAST_NOTE_BYTES - sum(len(patch) for _, patch in patches)
    left_out = set()
    for change, patch in sorted(patches, key=lambda pair: -len(pair[1])):
        if room >= 0:
            break
        notes.append(_note(change, TOO_LONG))
        left_out.add(change.path)
        room += len(patch) - len(notes[-1])
    shown = b"".join(patch for change, patch in patches if change.path not in left_out)
    return (_first_notes(notes + other_notes, max_bytes - len(shown)) + shown)[:max_bytes]


def _select(
    change_set: ChangeSet, stop: Event | None
) -> tuple[list[tuple[Change, bytes, bytes]], list[tuple[Change, str]]]:
    """The changes to show, each with its old and new text, and the others, each with the reason."""
    texts: list[tuple[Change, bytes, bytes]] = []
    unshown = []
    compared = 0
    for change in change_set.without_implied_folders():
        raise_if_set(stop)
        if change.ignored:
            unshown.append((change, "git ignores it"))
        elif paths.is_git(change.path):
            unshown.append((change, "it is git's own data"))
        elif change.is_only_folder:
            unshown.append((change, "it is a folder"))
        elif _only_other_permissions_changed(change):
            unshown.append((change, "git does not record such a change of mode"))
        elif compared > MAX_COMPARED_BYTES or len(texts) >= MAX_COMPARED_FILES:
            unshown.append((change, TOO_LONG))
        elif (new := change_set.new_text(change)) is None or (old := change_set.old_text(change)) is None:
            unshown.append((change, "it is binary or too large"))
        else:
            texts.append((change, old, new))
            compared += len(old) + len(new)
    return texts, unshown


def _only_other_permissions_changed(change: Change) -> bool:
    old, new = change.old, change.new
    return bool(old and new and old.digest == new.digest and _git_mode(old) == _git_mode(new))


def _note(change: Change, why: str) -> bytes:
    return f"[worker] {change.status}, but not shown, as {why}: {change.path!r}\n".encode()


def _first_notes(notes: list[bytes], max_bytes: int) -> bytes:
    size = 0
    for count, note in enumerate(notes):
        size += len(note)
        if size > max_bytes - LAST_NOTE_BYTES:
            return b"".join(notes[:count]) + b"[worker] and %d more paths\n" % (len(notes) - count)
    return b"".join(notes)


def _patches(texts: list[tuple[Change, bytes, bytes]], stop: Event | None) -> Iterator[bytes]:
    edited = {
        number: (old, new)
        for number, (change, old, new) in enumerate(texts)
        if old != new and change.old and change.new and change.old.kind == change.new.kind
    }
    hunks = _compare(edited, stop) if edited else {}
    for number, (change, old_text, new_text) in enumerate(texts):
        old, new = (None if is_folder(version) else version for version in (change.old, change.new))
        if old and new and old.kind == new.kind:
            yield _patch(change.path, old, new, hunks.get(number, b""))
        else:
            deleted = _patch(change.path, old, None, _whole_hunk(b"-", old_text)) if old else b""
            yield deleted + (_patch(change.path, None, new, _whole_hunk(b"+", new_text)) if new else b"")


def _patch(path: str, old: Version | None, new: Version | None, hunks: bytes) -> bytes:
    before, after = _quote(f"a/{path}"), _quote(f"b/{path}")
    lines = [f"diff --git {before} {after}"]
    if old and new and _git_mode(old) != _git_mode(new):
        lines += [f"old mode {_git_mode(old)}", f"new mode {_git_mode(new)}"]
    elif new and not old:
        lines.append(f"new file mode {_git_mode(new)}")
    elif old and not new:
        lines.append(f"deleted file mode {_git_mode(old)}")
    if hunks:
        end = "\t" if " " in path else ""
        lines += [f"--- {before + end if old else '/dev/null'}", f"+++ {after + end if new else '/dev/null'}"]
    return "".join(f"{line}\n" for line in lines).encode() + hunks


def _whole_hunk(sign: bytes, text: bytes) -> bytes:
    """The hunk that adds or deletes all of `text`."""
    if not text:
        return b""
    body = text.removesuffix(b"\n")
    count = body.count(b"\n") + 1
    lines = b"1" if count == 1 else b"1,%d" % count
    header = b"@@ -0,0 +%s @@\n" % lines if sign == b"+" else b"@@ -%s +0,0 @@\n" % lines
    ending = b"\n" if text.endswith(b"\n") else b"\n\\ No newline at end of file\n"
    return header + sign + body.replace(b"\n", b"\n" + sign) + ending


def _git_mode(version: Version) -> str:
    return "120000" if version.kind == "link" else "100755" if version.mode & stat.S_IXUSR else "100644"


def _quote(path: str) -> str:
    escaped = re.sub(r'["\\\x00-\x1f\x7f]', lambda match: f"\\{ord(match[0]):03o}", path)
    return path if escaped == path else f'"{escaped}"'


def _compare(pairs: dict[int, tuple[bytes, bytes]], stop: Event | None) -> dict[int, bytes]:
    """The hunks for each pair. Git makes them, since difflib can take minutes on a long file.

    Git sees only numbered files in a private folder, so no configuration or attribute reaches it.
    """
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    argv = ["git", "diff", "--no-index", "--no-renames", "--text", "a", "b"]
    with tempfile.TemporaryDirectory(prefix="memind-diff-") as folder:
        for at, side in enumerate("ab"):
            Path(folder, side).mkdir()
            for number, pair in pairs.items():
                Path(folder, side, str(number)).write_bytes(pair[at])
        output = _run(argv, folder, env, stop)
    hunks = {}
    for patch in re.split(rb"(?m)^diff --git a/a/", output)[1:]:
        hunks[int(patch.partition(b" ")[0])] = patch[patch.index(b"\n@@") + 1 :]
    if hunks.keys() != pairs.keys():
        raise WorkspaceError("workspace_io_error", f"git diff failed: {output[-500:]!r}")
    return hunks


def _run(argv: list[str], cwd: str, env: dict[str, str], stop: Event | None) -> bytes:
    with subprocess.Popen(
        argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        while True:
            try:
                return process.communicate(timeout=0.1)[0]
            except subprocess.TimeoutExpired:
                if stop and stop.is_set():
                    process.kill()
                    raise_if_set(stop)
