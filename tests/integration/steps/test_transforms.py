import pytest

from memind_orchestrator.evaluators import transforms
from memind_schemas.plan.definitions import Operation
from memind_schemas.plan.steps import ReadArtifact, StepSucceeded
from memind_schemas.plan.verbs import VERBS

LINES = ("one\nTwo\nthree\n", "text")
ROWS = ('{"id": 1, "tag": "x"}\n{"id": 2}\n', "jsonl")
PAGE = ("---\nday: 2027-01-01\n---\n# A\n[b](/c) ![d](/e)\n## F\n```py\ng\n```\n", "markdown")
CASES = [
    (LINES, {"head": {"n": 1}}, ["one"]),
    (LINES, {"tail": {"n": 0}}, []),
    (LINES, {"cat": {"end": 2, "start": 1}}, ["Two"]),
    (LINES, {"grep": {"flags": "i", "pattern": "^t"}, "tail": {"n": 1}}, ["three"]),
    (LINES, {"extract": {"pattern": "^t(.)"}}, ["h"]),
    (LINES, {"byte_length": {}}, 14),
    (LINES, {"line_count": {}}, 3),
    (LINES, {"estimate_tokens": {}}, 4),
    (("{a: [1,], // so\n}", "json5"), {"json_get": {"path": "$.a[0]"}}, [1]),
    (("{}", "json"), {"json_type": {}}, "object"),
    (("\ufeff[1]\r\n", "json"), {"json_length": {}}, 1),
    (("\ufeff# A\r\n", "markdown"), {"md_headings": {}}, [{"depth": 1, "text": "A", "line": 0}]),
    (ROWS, {"json_keys": {}}, ["id", "tag"]),
    (ROWS, {"head": {"n": 1}, "json_length": {}}, 1),
    (ROWS, {"json_slice": {"start": 1}}, [{"id": 2}]),
    (ROWS, {"json_filter": {"path": "$.tag"}, "json_pluck": {"path": "$.id"}}, [1]),
    (PAGE, {"md_frontmatter": {}}, {"day": "2027-01-01"}),
    (PAGE, {"md_headings": {}, "json_pluck": {"path": "$.text"}}, ["A", "F"]),
    (PAGE, {"md_sections": {"depth": 1}, "json_pluck": {"path": "$['startLine','endLine']"}}, [3, 9]),
    (PAGE, {"md_code_blocks": {"lang": "py"}}, [{"lang": "py", "code": "g\n", "line": 6}]),
    (PAGE, {"md_links": {}}, [{"text": "b", "url": "/c"}]),
    (PAGE, {"md_images": {}}, [{"alt": "d", "url": "/e"}]),
    (PAGE, {"md_text": {"startLine": 4, "endLine": 6}}, "b d\nF"),
    (PAGE, {"md_ast": {"startLine": 4}, "json_pluck": {"path": "$.type"}}, ["paragraph", "heading", "fence"]),
]


def reading(artifact, verbs):
    return ReadArtifact(*artifact, tuple(Operation(f"artifact_{name}", args) for name, args in verbs.items()))


@pytest.mark.parametrize(("artifact", "verbs", "result"), CASES)
def test_verbs_chain_and_bind_their_arguments_by_name(artifact, verbs, result):
    assert transforms.apply(reading(artifact, verbs)) == result


def test_every_verb_has_a_case():
    assert {f"artifact_{name}" for _, verbs, _ in CASES for name in verbs} == set(VERBS)


async def test_a_pattern_cannot_backtrack_exponentially(perform):
    task = reading(("a" * 100_000 + "!", "text"), {"grep": {"pattern": "(a+)+$"}})
    assert await perform(task) == StepSucceeded([])


async def test_a_malformed_artifact_fails_its_node(perform):
    assert (await perform(reading(("{", "json"), {"json_keys": {}}))).code == "transform_error"
