"""CONTRIBUTING's steps, followed in a copy of the source and run on a real stack."""

import json
import re
import shutil
from pathlib import Path
from textwrap import indent

import pytest
from aiohttp import ClientSession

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


def insert_before(file, pattern, text):
    content = file.read_text()
    found = re.search(pattern, content, re.MULTILINE)
    assert found, f"{file.name} no longer has {pattern!r}; check that CONTRIBUTING.md is still right"
    file.write_text(content[: found.start()] + text + content[found.start() :])


async def test_a_new_command_records_its_event_once(source, new_stack):
    structs, row, rule, evolve_case, handler, _ = examples("../CONTRIBUTING.md", "python")
    imports = "from memind_schemas.people import RoleChanged, SetRole\n"
    schemas, commands = source / "memind_schemas/people.py", source / "memind_schemas/commands.py"
    rules, handlers = source / "memind_domain/person.py", source / "memind_domain/handlers/people.py"
    insert_before(schemas, "^PersonEvent =", structs)
    insert_before(schemas, r"TokenIssued \|", "RoleChanged | ")
    insert_before(commands, "^_ALL", row)
    insert_before(commands, "^    REVOKE_TOKEN,", "    SET_ROLE,\n")
    insert_before(rules, "^def evolve", imports + rule)
    insert_before(rules, r"^    if isinstance\(event, TokenIssued\)", indent(evolve_case, "    "))
    insert_before(handlers, "^HANDLERS", imports + handler)
    insert_before(handlers, "RevokeToken: Handler", "SetRole: Handler(set_role), ")

    stack = new_stack()
    headers = {"Authorization": f"Bearer {stack.setting('admin_token')}"}
    async with stack.client("admin") as admin, ClientSession(stack.setting("url"), headers=headers) as http:

        async def set_role(name):
            async with http.put(f"/v1/people/{name}/role", json={"role": "auditor"}) as response:
                return await response.json()

        issued = await admin.issue_token("ana", "reviewer")
        changed = await set_role("ana")
        assert changed["role"] == "auditor"
        assert await set_role("ana") == changed
        assert (await set_role("nobody"))["error"]["code"] == "not_found"
        async with http.get("/v1/people", headers={"Authorization": f"Bearer {issued}"}) as response:
            assert (await response.json())["people"] == [changed]


async def test_a_new_read_model_is_projected_checked_and_rebuilt(source, new_stack):
    (source / "memind_projections/issued_tokens.py").write_text(examples("../CONTRIBUTING.md", "python")[-1])
    registry = source / "memind_projections/registry.py"
    imports = "from memind_projections.issued_tokens import IssuedTokensProjection\n"
    insert_before(registry, "^PROJECTIONS", imports)
    insert_before(registry, "PlansProjection,", "IssuedTokensProjection, ")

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
