import subprocess
import sys

import pytest

from memind_orchestrator.cli import VERBS, load_verb


def modules_imported_by(*arguments):
    program = (
        "import sys; from memind_orchestrator.cli import main;"
        "main(standalone_mode=False); print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True
    )
    return set(done.stderr.split())


def test_every_verb_loads_under_its_own_name():
    assert [load_verb(name).name for name in VERBS] == list(VERBS)


def test_the_top_level_help_imports_no_verb_and_no_transport():
    imported = modules_imported_by("--help")
    assert "memind_orchestrator.cli" in imported
    assert not imported & {"memind_orchestrator.cli.runs", "aiohttp", "nats", "pydantic"}


@pytest.mark.parametrize("verb", ["runs", "plans", "catalogue"])
def test_a_client_verb_imports_no_server_code(verb):
    imported = modules_imported_by(verb, "--help")
    assert f"memind_orchestrator.cli.{verb}" in imported
    assert not imported & {"asyncpg", "memind_projections", "memind_orchestrator.worker"}
    assert not imported & {"aiohttp.web", "structlog", "uvloop"}
