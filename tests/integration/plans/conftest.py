import pytest

from tests.integration.plans.plan_fixture import PlanFixture


@pytest.fixture(scope="module")
def stack(open_stack, tmp_path_factory):
    imported = open_stack.cli(
        "catalogue", "import", "-c", PlanFixture(tmp_path_factory.mktemp("site"), None).file
    )
    assert imported.returncode == 0, imported.stderr
    return open_stack


@pytest.fixture
def site(tmp_path, admin):
    return PlanFixture(tmp_path, admin)
