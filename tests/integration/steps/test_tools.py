import asyncio
import sys
import threading
from pathlib import Path

import msgspec
import pytest

from memind_domain.plan.catalogue import Catalogue
from memind_orchestrator.worker.steps.runner import StepRunner
from memind_orchestrator.worker.steps.tools import ToolCallContext, tool
from memind_schemas.execution import MAX_ARTIFACT_BYTES
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.catalogue import ToolSandbox
from memind_schemas.plan.definitions import Field
from memind_schemas.plan.steps import CallTool, StepSucceeded
from tests.unit.plan import given


class Page(msgspec.Struct):
    title: str
    words: int


@tool(replay_safe=True)
async def pages(count: int, title: str = "x", *, idempotency_key: str) -> list[Page]:
    """List some pages."""
    return [Page(title + idempotency_key, words) for words in range(count)]


def calling(served, **args):
    return CallTool(served.definition.name, args, served.definition.arguments, served.definition.returns)


async def test_a_typed_function_describes_itself_and_is_given_its_key(perform):
    described = pages.definition
    assert (described.description, described.arguments["required"]) == ("List some pages.", ["count"])
    assert described.outputs == (Field("title", "string"), Field("words", "number"))
    assert await perform(calling(pages, count=1), pages) == StepSucceeded([{"title": "xkey-1", "words": 0}])
    assert (await perform(calling(pages, count="1"), pages)).code == "invalid_arguments"
    assert (await perform(calling(pages, count=1))).code == "unavailable"


@pytest.mark.parametrize(
    ("behaviour", "code"),
    [
        (lambda: 1 / 0, "tool_error"),
        (sys.exit, "tool_error"),
        (lambda: next(iter(())), "tool_error"),
        (lambda: 7, "output_schema_violation"),
        (lambda: "\ud800", "output_schema_violation"),
        (lambda: "x" * MAX_ARTIFACT_BYTES, "too_large"),
    ],
)
async def test_a_misbehaving_function_fails_its_node(perform, behaviour, code):
    @tool()
    def misbehave() -> str:
        return behaviour()

    assert (await perform(calling(misbehave), misbehave)).code == code


async def test_a_function_that_blocks_or_ignores_cancellation_times_out(perform):
    thread_released, task_released = threading.Event(), asyncio.Event()

    @tool()
    def block() -> bool:
        return thread_released.wait()

    @tool()
    async def linger() -> bool:
        try:
            return await task_released.wait()
        except asyncio.CancelledError:
            return await task_released.wait()

    codes = [(await perform(calling(each), each, timeout_ms=20)).code for each in (block, linger)]
    thread_released.set()
    task_released.set()
    assert codes == ["timeout", "timeout"]


async def test_an_approved_plan_changes_a_real_file(tmp_path):
    @tool(artifact="json")
    def load() -> str:
        return '{"pages": [{"name": "docs/home"}]}'

    @tool(authority=[Claim("files", "{path}", "update")])
    def write(path: str) -> int:
        return (tmp_path / Path(path).name).write_text("published")

    plan = given.draft(
        given.call("a", "load"),
        given.transform("t", "a", ("json_get", {"path": "$.pages[*]"})),
        given.branch("b", "return #ctx.t == 1", "lua"),
        given.write("w", given.ref("t", "name")),
        wiring="start>a a>t t>b b>w:match",
    )
    run = given.PlanRun(plan, Catalogue({"load": load.definition, "write": write.definition}))
    while run.running_steps:
        run.report(
            run.running_steps[0],
            await StepRunner([load, write], given.CELLS).run(
                run.running_steps[0], ToolCallContext("key", tmp_path)
            ),
        )
    assert (run.state.status, (tmp_path / "home").read_text()) == ("succeeded", "published")


@tool(authority=[Claim("files", "{path}", "update")])
def write(workspace: Path, path: str) -> str:
    (workspace / path).write_text("changed")
    return "done"


@pytest.mark.parametrize(
    ("path", "scope", "is_allowed"),
    [
        ("docs/new", "docs/*", True),
        ("docs/near", "docs/*", True),
        ("docs/far", "*", True),
        ("docs/far", "docs/*", False),
        ("docs/far", "docs/far", False),
        ("docs/up/secret", "docs/*", False),
    ],
)
async def test_a_link_does_not_lead_a_call_out_of_its_authority(perform, tmp_path, path, scope, is_allowed):
    (tmp_path / "docs").mkdir()
    for name, target in {"near": "a", "far": "../secret", "up": ".."}.items():
        (tmp_path / "docs" / name).symlink_to(target)
    step = given.PlanRun(given.draft(given.write("w", path, scope))).step("w")
    result = await perform(given.stored(step).task, write)
    if is_allowed:
        assert result == StepSucceeded("done")
    else:
        assert (result.code, '"secret"' in result.message) == ("outside_authority", True)
        assert not (tmp_path / "secret").exists()


async def test_a_python_tool_is_not_called_where_a_sandbox_was_approved(perform):
    approved = msgspec.structs.replace(calling(pages, count=1), sandbox=ToolSandbox())
    assert (await perform(approved, pages)).code == "outside_authority"
