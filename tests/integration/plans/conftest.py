import pytest

from tests.integration.plans.site import Site


@pytest.fixture(scope="module")
def stack(open_stack, tmp_path_factory):
    imported = open_stack.cli("catalogue", "import", "-c", Site(tmp_path_factory.mktemp("site"), None).file)
    assert imported.returncode == 0, imported.stderr
    return open_stack


@pytest.fixture
def site(tmp_path, admin):
    return Site(tmp_path, admin)
