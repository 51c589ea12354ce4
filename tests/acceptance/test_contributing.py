"""CONTRIBUTING's steps, followed in a copy of the source and run on a real stack."""

import json
import shutil
from pathlib import Path

import pytest

from ops.harness import caught_up
from tests.acceptance.test_manual import examples
from tests.support import database_of

ROOT = Path(__file__).parents[2]
PACKAGES = (
    "schemas/memind_schemas",
    "domain/memind_domain",
    "projections/memind_projections",
    "services/memind_orchestrator",
)


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A copy of the packages. The processes that the test starts import it in place of the real ones."""
    copy = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, copy / Path(package).name)
    monkeypatch.setenv("PYTHONPATH", str(copy))
    return copy


def insert_after(file, anchor, text):
    before, found, after = file.read_text().rpartition(anchor)
    assert found, f"{file.name} no longer has {anchor!r}"
    file.write_text(before + anchor + text + after)


async def test_a_new_read_model_is_projected_checked_and_rebuilt(source, new_stack):
    (source / "memind_projections/issued_tokens.py").write_text(examples("../CONTRIBUTING.md", "python")[0])
    registry = source / "memind_projections/registry.py"
    insert_after(
        registry,
        "import Projection\n",
        "from memind_projections.issued_tokens import IssuedTokensProjection\n",
    )
    insert_after(registry, "for kind in (", "IssuedTokensProjection, ")

    stack = new_stack()
    async with stack.client("admin") as admin, database_of(stack) as db:

        async def totals():
            await caught_up(db)
            return dict(await db.fetch("select role, total from memind_orchestrator.issued_tokens"))

        await admin.issue_token("ana", "reviewer")
        await admin.issue_token("mei", "reviewer")
        assert await totals() == {"reviewer": 2}

        await db.execute("update memind_orchestrator.issued_tokens set total = 7")
        assert stack.cli("projections", "check", "issued_tokens").returncode == 1
        assert stack.cli("projections", "rebuild", "issued_tokens").returncode == 0
        await admin.issue_token("joe", "auditor")
        assert await totals() == {"reviewer": 2, "auditor": 1}
        assert stack.cli("projections", "check", "issued_tokens").returncode == 0

    report = json.loads(stack.cli("doctor", "--json").stdout)
    assert report["healthy"]
    assert "issued_tokens" in json.dumps(report["findings"])
