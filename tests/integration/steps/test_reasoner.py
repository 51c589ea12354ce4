import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from memind_orchestrator.evaluators.json_schema import schema_problem
from memind_orchestrator.worker.steps.reasoner import Reasoner
from memind_schemas.plan.steps import AskModel, StepSucceeded

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
QUESTION = AskModel("a-model", "How many?", SCHEMA, 3)


class ScriptedModel:
    """A fake endpoint. Each script entry is an HTTP status, a tool call's arguments, or None for plain text."""

    def __init__(self):
        self.script, self.requests = [], []

    async def complete(self, request):
        self.requests.append(await request.text())
        line = self.script.pop(0)
        if isinstance(line, int):
            return web.Response(status=line)
        calls = [{"function": {"name": "answer", "arguments": line}}] if line else None
        return web.json_response({"choices": [{"message": {"content": "Well.", "tool_calls": calls}}]})


@pytest.fixture
async def model():
    model, app = ScriptedModel(), web.Application()
    app.router.add_route("*", "/v1/chat/completions", model.complete)
    async with TestServer(app) as server, aiohttp.ClientSession() as session:
        model.url = str(server.make_url("/v1"))
        model.reasoner = Reasoner(session, model.url, backoff=0)
        yield model


async def test_the_tool_call_is_forced_and_a_wrong_answer_gets_feedback(perform, model):
    model.script = [503, '{"n": "two"}', '{"n": 2}']
    assert await perform(QUESTION, reasoner=model.reasoner) == StepSucceeded({"n": 2})
    assert '"tool_choice": {"type": "function", "function": {"name": "answer"}}' in model.requests[0]
    assert "was refused: $.n" in model.requests[2]


@pytest.mark.parametrize(
    ("script", "code"), [([None, "{", "{}"], "output_schema_violation"), ([401], "model_error")]
)
async def test_a_model_that_never_gives_a_valid_answer_fails_its_node(perform, model, script, code):
    model.script = list(script)
    assert ((await perform(QUESTION, reasoner=model.reasoner)).code, model.script) == (code, [])


async def test_a_schema_never_follows_a_reference_out_of_the_process(tmp_path, model):
    (tmp_path / "schema.json").write_text("{}")
    assert schema_problem({"$ref": (tmp_path / "schema.json").as_uri()})
    assert schema_problem({"$ref": f"{model.url}/chat/completions"})
    assert model.requests == []


async def test_a_schema_that_takes_for_ever_does_not_hang_the_worker(perform, model):
    doubling = {f"d{level}": {"allOf": [{"$ref": f"#/$defs/d{level + 1}"}] * 2} for level in range(60)}
    schema = {"type": "object", "$ref": "#/$defs/d0", "$defs": {**doubling, "d60": {"type": "object"}}}
    model.script = ["{}"]
    assert schema_problem(schema) is None
    result = await perform(AskModel("a-model", "?", schema, 1), reasoner=model.reasoner, timeout_ms=500)
    assert result.code == "timeout"
