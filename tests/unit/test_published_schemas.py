"""What the MCP server and the published schemas say can be used by the strictest of their consumers."""

from pathlib import Path

import msgspec
import pytest
import re2

from memind_domain.plan.catalogue import Catalogue
from memind_domain.plan.freeze.validation import validate_plan
from memind_orchestrator.evaluators.json_schema import schema_of, violations
from memind_orchestrator.mcp.guide import EXAMPLE, INSTRUCTIONS
from memind_orchestrator.mcp.tools import TOOLS
from memind_schemas import fields
from memind_schemas.codec import decode, encode
from memind_schemas.plan.catalogue import Tool
from memind_schemas.plan.requests import CreatePlan
from tests.support import refused
from tests.unit.plan import given

PUBLISHED = Path(__file__).parents[2] / "schemas"


def patterns_in(schema):
    if isinstance(schema, dict):
        if isinstance(schema.get("pattern"), str):
            yield schema["pattern"]
        schema = list(schema.values())
    if isinstance(schema, list):
        for member in schema:
            yield from patterns_in(member)


def test_every_published_pattern_compiles_without_lookaround():
    files = [*PUBLISHED.glob("*.json"), *PUBLISHED.glob("contracts/*.json")]
    schemas = [msgspec.json.decode(file.read_bytes()) for file in files]
    patterns = set(patterns_in([*schemas, *(schema_of(tool.arguments) for tool in TOOLS.values())]))
    assert len(patterns) >= 4
    for pattern in patterns:
        re2.compile(pattern)


@pytest.mark.parametrize(
    "kind", [fields.Id, fields.Reason, fields.Label, fields.WorkspacePattern, fields.Sha256]
)
def test_neither_the_decoder_nor_the_schema_lets_a_trailing_newline_through(kind):
    text = "a" * 64
    assert (decode(encode(text), kind), violations(schema_of(kind), text)) == (text, [])
    assert violations(schema_of(kind), text + "\n")
    with refused("invalid_request"):
        decode(encode(text + "\n"), kind)


def test_the_instructions_and_descriptions_fit_in_2_kb_and_name_real_tools():
    assert (
        max(len(text.encode()) for text in (INSTRUCTIONS, *(tool.description for tool in TOOLS.values())))
        < 2000
    )
    assert set(re2.findall(r"\b(?:describe|list|submit|plan|get)_\w+", INSTRUCTIONS)) <= TOOLS.keys()


def test_the_guides_example_freezes():
    catalogue = Catalogue({**given.CATALOGUE.tools, "fetch": Tool("fetch", replay_safe=True, untrusted=True)})
    plan = given.created(decode(EXAMPLE.encode(), CreatePlan))
    assert validate_plan(plan, catalogue, given.CHECKS).issues == ()
