import pytest

from tests.integration.worker.rig import Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.delenv("MEMIND_ORCHESTRATOR_DATA_DIR", raising=False)
    return Rig(tmp_path)


@pytest.fixture(params=["bubblewrap", "container"])
def either_rig(request, rig):
    rig.confinement = request.param
    return rig
