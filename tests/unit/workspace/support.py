"""A workspace with its working copies, and plain ways to read and write trees of files."""

import os
import stat
import subprocess

from memind_orchestrator.worker.workspace import Policy, WorkingCopies, prepare, unified_diff

GIT_ENV = {
    "GIT_AUTHOR_NAME": "a",
    "GIT_AUTHOR_EMAIL": "a@example.com",
    "GIT_COMMITTER_NAME": "a",
    "GIT_COMMITTER_EMAIL": "a@example.com",
    "GIT_CONFIG_NOSYSTEM": "1",
}


def shell(folder, script):
    env = {"PATH": os.environ["PATH"], **GIT_ENV}
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def tree(folder, prefix=""):
    """Every path beneath `folder`, with its type, mode, and content or target."""
    found = {}
    for path in folder.iterdir():
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            found[prefix + path.name] = ("link", str(path.readlink()))
        else:
            found[prefix + path.name] = (
                stat.filemode(mode),
                path.read_bytes() if stat.S_ISREG(mode) else None,
            )
            found |= tree(path, f"{prefix}{path.name}/") if stat.S_ISDIR(mode) else {}
    return found


class Site:
    """Takes one workspace through the steps of an attempt."""

    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "site"
        self.root = folder / "copies"
        self.path.mkdir()
        self.copies = WorkingCopies(self.root, 2**30)
        self.copy = None

    def write(self, contents):
        write(self.path, contents)

    def shell(self, script):
        return shell(self.path, script)

    def commit(self, contents):
        self.write(contents)
        self.shell("git init -q -b main; git add -Af; git commit -qm first")

    def tree(self):
        return tree(self.path)

    def checkout(self, **options):
        self.reset()
        self.copy = self.copies.checkout("site", self.path, **options)
        return self.copy

    def reset(self):
        if self.copy:
            self.copy.reset()

    def changes(self, script, **policy):
        """Runs `script` as the agent, in a new checkout."""
        shell(self.checkout().path, script)
        return self.copy.changes(Policy(**policy))

    def diff(self, script, **policy):
        return unified_diff(self.changes(script, **policy), 4 * 1024 * 1024).decode()

    def land(self, changes):
        journal = prepare(changes, "job", 1)
        applied = journal.apply()
        journal.delete()
        assert applied.unapplied == ()
        return changes

    def run(self, script, **policy):
        return self.land(self.changes(script, **policy))

    def kept_bytes(self):
        """All the content that the working copies' root holds."""
        return b"".join(content for _, content in tree(self.root).values() if isinstance(content, bytes))


def statuses(changes):
    return {change.path: change.status for change in changes.changes}
