import pytest

from tests.integration.worker.worker_fixture import WorkerFixture


@pytest.fixture
def worker_fixture(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.delenv("MEMIND_ORCHESTRATOR_DATA_DIR", raising=False)
    return WorkerFixture(tmp_path)


@pytest.fixture(params=["bubblewrap", "container"])
def each_confinement(request, worker_fixture):
    worker_fixture.confinement = request.param
    return worker_fixture
