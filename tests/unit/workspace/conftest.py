import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from memind_orchestrator.worker.workspace import renames
from tests.unit.workspace.support import Site

NOBODY = 65534


def remove_all(folder):
    subprocess.run(["chmod", "-R", "u+rwx", folder], check=True)
    subprocess.run(["rm", "-rf", folder], check=True)


@pytest.fixture
def folder(monkeypatch):
    """A temporary folder that, unlike pytest's own, any user can reach."""
    path = Path(tempfile.mkdtemp()).resolve()
    path.chmod(0o777)
    monkeypatch.setenv("HOME", str(path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    umask = os.umask(0o022)
    yield path
    os.umask(umask)
    remove_all(path)


@pytest.fixture
def needs_root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.fixture
def drop_root(folder):
    """Call it to run the rest of the test as an ordinary user."""
    was_root, groups, group = os.geteuid() == 0, os.getgroups(), os.getgid()

    def drop():
        if was_root:
            os.setgroups([])
            os.setresgid(NOBODY, NOBODY, group)
            os.setresuid(NOBODY, NOBODY, 0)

    yield drop
    if was_root:
        os.setresuid(0, 0, 0)
        os.setresgid(group, group, group)
        os.setgroups(groups)


@pytest.fixture
def ordinary_site(folder, drop_root):
    drop_root()
    site = Site(folder)
    yield site
    site.reset()


@pytest.fixture
def root_site(needs_root, folder):
    site = Site(folder)
    yield site
    site.reset()


@pytest.fixture(params=["ordinary_site", "root_site"])
def site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["renameat2", "plain_renames"])
def rename_support(request, monkeypatch):
    """Runs a test twice, the second time without renameat2, as on NFS or macOS."""
    if request.param == "plain_renames":
        monkeypatch.setattr(renames, "LIBC", object())


@pytest.fixture
def mount(needs_root, folder):
    mounted = []

    def mount_at(path, *arguments):
        if subprocess.run(["mount", *arguments, path], capture_output=True).returncode != 0:
            pytest.skip("cannot mount here")
        mounted.append(path)

    yield mount_at
    for path in reversed(mounted):
        subprocess.run(["umount", "--lazy", path], check=True)
