"""Runs what a plan's author wrote in a process of its own, so that a runaway takes down nothing else."""

import asyncio
import math
import os
import resource
import subprocess
import sys
from functools import lru_cache

import msgspec

from memind_schemas.base import Record
from memind_schemas.codec import encode
from memind_schemas.plan.cells import Cells
from memind_schemas.plan.steps import (
    Evaluate,
    FailureCode,
    NodeFailure,
    ReadArtifact,
    StepFailed,
    StepResult,
    StepSucceeded,
    check_result,
)
from memind_schemas.plan.values import Json, JsonObject
from memind_schemas.plan.verbs import Pattern

_MAX_MEMORY_BYTES = 1024**3
_VALIDATION_TIMEOUT_MS = 5_000
_COMPILATION_CPU_SECONDS = 2
_COMMAND = (sys.executable, "-P", "-m", __name__)


class _Validate(Record, tag_field="kind", tag="validate"):
    schema: JsonObject
    value: Json


class _Compile(Record, tag_field="kind", tag="compile"):
    schema: JsonObject | None = None
    pattern: Pattern | None = None


_Payload = Evaluate | ReadArtifact | _Validate | _Compile
_FAILS_AS: dict[type, FailureCode] = {
    Evaluate: "predicate_unevaluatable",
    ReadArtifact: "transform_error",
    _Validate: "output_schema_violation",
    _Compile: "output_schema_violation",
}


class _Request(Record):
    task: _Payload
    cells: Cells
    cpu_seconds: int


async def violations(schema: JsonObject, value: Json) -> list[str]:
    """For an author's schema, whose references can make validation take exponential time."""
    problems: list[str] = await run(_Validate(schema, value), Cells(), _VALIDATION_TIMEOUT_MS)
    return problems


def compilation_problem(*, schema: JsonObject | None = None, pattern: Pattern | None = None) -> str | None:
    """This blocks its own thread only. The libraries stop every thread of a process while they compile."""
    return _compile(encode(_Request(_Compile(schema, pattern), Cells(), _COMPILATION_CPU_SECONDS)))


@lru_cache(maxsize=256)
def _compile(order: bytes) -> str | None:
    process = subprocess.run(_COMMAND, input=order, capture_output=True, env=_environment(), check=False)
    if process.returncode:
        return "it takes too long to compile; make it simpler"
    result: StepResult = msgspec.json.decode(process.stdout, type=StepResult)
    return result.message if isinstance(result, StepFailed) else result.value


def _environment() -> dict[str, str]:
    return {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


async def run(task: _Payload, cells: Cells, timeout_ms: int) -> Json:
    """Cancelling this kills the process, which sees none of the worker's environment."""
    process = await asyncio.create_subprocess_exec(
        *_COMMAND,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env=_environment(),
    )
    try:
        reply, _ = await process.communicate(encode(_Request(task, cells, math.ceil(timeout_ms / 1000) + 1)))
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise NodeFailure(_FAILS_AS[type(task)], f"its process ended with status {process.returncode}")
    result: StepResult = msgspec.json.decode(reply, type=StepResult)
    if isinstance(result, StepFailed):
        raise NodeFailure(result.code, result.message)
    return result.value


def _perform(order: _Request) -> Json:
    match order.task:
        case _Validate(schema, value):
            from memind_orchestrator.evaluators import json_schema

            return json_schema.violations(schema, value)
        case _Compile(pattern=Pattern() as pattern):
            from memind_orchestrator.evaluators import patterns

            return patterns.syntax_problem(pattern)
        case _Compile(schema=dict() as schema):
            from memind_orchestrator.evaluators import json_schema

            return json_schema.schema_problem(schema)
        case ReadArtifact():
            from memind_orchestrator.evaluators import transforms

            return transforms.apply(order.task)
        case Evaluate(cell="lua"):
            from memind_orchestrator.evaluators import lua

            return lua.decide(order.task)
        case Evaluate():
            from memind_orchestrator.evaluators import jexl

            return jexl.decide(order.task, order.cells.jexl_transforms)


def _serve() -> None:
    order = msgspec.json.decode(sys.stdin.buffer.read(), type=_Request)
    # The kernel ends a runaway even if its worker died first.
    resource.setrlimit(resource.RLIMIT_CPU, (order.cpu_seconds, order.cpu_seconds))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    result: StepResult
    try:
        result = StepSucceeded(_perform(order))
        check_result(result.value)
    except NodeFailure as failure:
        result = failure.result
    except Exception as error:
        result = NodeFailure.of(_FAILS_AS[type(order.task)], error).result
    sys.stdout.buffer.write(encode(result))


if __name__ == "__main__":
    _serve()
