"""For any input, a decoder returns a value that can be stored or raises a refusal that can be sent."""

from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memind_schemas.codec import decode, decode_parameters, encode
from memind_schemas.commands import COMMANDS
from memind_schemas.errors import Refusal
from memind_schemas.plan.catalogue import UpdateCatalogue
from memind_schemas.plan.files import parse_file
from memind_schemas.plan.requests import CreatePlan
from memind_schemas.reads import READS
from tests.fuzzing import messages, shaped_like, with_bad_value

pytestmark = pytest.mark.slow

YAML = """
planId: p1
target: {tenantId: t1, workspace: "a"}
nodes:
  - id: start
    kind: entry
    definition:
      value: """
YAML_WORDS = [
    *(f"!!{tag}" for tag in ("bool", "int", "float", "timestamp", "binary", "set", "omap", "python/none")),
    *(
        "a",
        "0x",
        "_",
        ".inf",
        "2027-01-01",
        "2027-13-01",
        "=",
        "~",
        "&a",
        "*a",
        "|",
        "'",
        '"\\ud800"',
        "\n---",
    ),
    *("[a]", "{a: 1}", "{[{}]: 1}", "{<<: 1}", "[{a: 1}, {a: 2}]"),
]


@contextmanager
def value_or_refusal():
    try:
        yield
    except Refusal as refusal:
        assert refusal.code in ("invalid_request", "too_large")  # noqa: PT017 - either outcome is right
        encode(refusal.failure)


@settings(max_examples=300)
@given(st.sampled_from([command.request for command in COMMANDS.values()]), st.data())
def test_a_command(kind, data):
    with value_or_refusal():
        request = decode(data.draw(messages(kind)), kind)
        assert decode(encode(request), kind) == request


@settings(max_examples=100)
@given(st.data())
def test_the_parameters_of_a_read(data):
    kind = data.draw(st.sampled_from([read.query for read in READS]))
    fields = data.draw(with_bad_value(shaped_like(kind)).filter(lambda value: isinstance(value, dict)))
    with value_or_refusal():
        # As aiohttp gives them: bytes that are not UTF-8 are replaced.
        text = {name.encode(errors="replace").decode(): str(value) for name, value in fields.items()}
        encode(decode_parameters(text, kind))


@settings(max_examples=60)
@given(st.sampled_from([CreatePlan, UpdateCatalogue]), st.data())
def test_a_plan_file(kind, data):
    with value_or_refusal():
        encode(parse_file(data.draw(messages(kind)), kind))


@settings(max_examples=150)
@given(st.lists(st.sampled_from(YAML_WORDS), min_size=1, max_size=4))
def test_a_value_in_yaml(words):
    with value_or_refusal():
        encode(parse_file(f"{YAML}{' '.join(words)}".encode(), CreatePlan))
