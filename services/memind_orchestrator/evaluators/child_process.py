"""Evaluates what a plan's author wrote in a child process, with limits on its CPU time and memory.

The child runs this module: it reads one request from stdin and writes one result to stdout.
"""

import asyncio
import hashlib
import math
import os
import resource
import signal
import subprocess
import sys
import time
from collections import OrderedDict

import msgspec

from memind_schemas.base import Record
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.plan.cells import Cells
from memind_schemas.plan.steps import (
    CheckRows,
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

_MAX_VERDICTS = 16_384
_verdicts: OrderedDict[bytes, str | None] = OrderedDict()
"""An LRU cache of compilations, by the digest of their request."""


class _Validate(Record, tag_field="kind", tag="schema"):
    schema: JsonObject
    value: Json


class _Compile(Record, tag_field="kind", tag="compile"):
    schema: JsonObject | None = None
    pattern: Pattern | None = None


_Payload = Evaluate | ReadArtifact | CheckRows | _Validate | _Compile
_FAILURE_CODES: dict[type, FailureCode] = {
    Evaluate: "predicate_unevaluatable",
    ReadArtifact: "transform_error",
    CheckRows: "invalid_value",
    _Validate: "output_schema_violation",
    _Compile: "output_schema_violation",
}


class _Request(Record):
    payload: _Payload
    cells: Cells
    cpu_seconds: int


async def violations(schema: JsonObject, value: Json) -> list[str]:
    """Validate a value against an untrusted schema, whose `$ref`s can make validation take exponential time."""
    problems: list[str] = await run(_Validate(schema, value), Cells(), _VALIDATION_TIMEOUT_MS)
    return problems


class Compiler:
    """Compiles schemas and patterns for one command. It starts no new child after `seconds` of compiling."""

    def __init__(self, seconds: float) -> None:
        self._seconds_left = seconds

    def problem(self, *, schema: JsonObject | None = None, pattern: Pattern | None = None) -> str | None:
        """Compile a schema or a pattern, and return the error, if any.

        This blocks only the calling thread. Compiling in this process would hold the GIL and block all threads.
        """
        request = encode(_Request(_Compile(schema, pattern), Cells(), _COMPILATION_CPU_SECONDS))
        key = hashlib.sha256(request).digest()
        if key not in _verdicts:
            if self._seconds_left <= 0:
                raise Refusal(
                    "overloaded", "the plan's schemas and patterns are still being checked; send it again"
                )
            started = time.monotonic()
            _verdicts[key] = _compile(request)
            self._seconds_left -= time.monotonic() - started
            if len(_verdicts) > _MAX_VERDICTS:
                _verdicts.popitem(last=False)
        _verdicts.move_to_end(key)
        return _verdicts[key]


def _compile(request: bytes) -> str | None:
    process = subprocess.run(_COMMAND, input=request, capture_output=True, env=_environment(), check=False)
    # Blame the input only if the child hit its own limits. A library aborts when it runs out of memory.
    if -process.returncode in (signal.SIGXCPU, signal.SIGABRT, signal.SIGSEGV):
        return "it takes too long to compile; make it simpler"
    if process.returncode:
        cause = f"the process that checks schemas and patterns ended with status {process.returncode}"
        raise Refusal("unavailable", f"{cause}; send the command again")
    result: StepResult = msgspec.json.decode(process.stdout, type=StepResult)
    return result.message if isinstance(result, StepFailed) else result.value


def _environment() -> dict[str, str]:
    return {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


async def run(payload: _Payload, cells: Cells, timeout_ms: int) -> Json:
    """Evaluate a payload. Cancelling this kills the child, which gets none of the worker's environment variables."""
    process = await asyncio.create_subprocess_exec(
        *_COMMAND,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env=_environment(),
    )
    try:
        reply, _ = await process.communicate(
            encode(_Request(payload, cells, math.ceil(timeout_ms / 1000) + 1))
        )
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise NodeFailure(
            _FAILURE_CODES[type(payload)], f"its process ended with status {process.returncode}"
        )
    result: StepResult = msgspec.json.decode(reply, type=StepResult)
    if isinstance(result, StepFailed):
        raise NodeFailure(result.code, result.message)
    return result.value


def _perform(request: _Request) -> Json:
    match request.payload:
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

            return transforms.apply(request.payload)
        case CheckRows():
            from memind_domain.plan.constraints import valid_rows
            from memind_orchestrator.evaluators import patterns

            return valid_rows(request.payload, patterns.matches_whole)
        case Evaluate(cell="lua"):
            from memind_orchestrator.evaluators import lua

            return lua.run_predicate(request.payload)
        case Evaluate():
            from memind_orchestrator.evaluators import jexl

            return jexl.run_predicate(request.payload, request.cells.jexl_transforms)


def _serve() -> None:
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=_Request)
    # The kernel enforces these limits even if the parent has died.
    # The soft limit ends it with SIGXCPU, which the parent can tell from a kill.
    resource.setrlimit(resource.RLIMIT_CPU, (request.cpu_seconds, request.cpu_seconds + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    result: StepResult
    try:
        result = StepSucceeded(_perform(request))
        check_result(result.value)
    except NodeFailure as failure:
        result = failure.result
    except Exception as error:
        result = NodeFailure.of(_FAILURE_CODES[type(request.payload)], error).result
    sys.stdout.buffer.write(encode(result))


if __name__ == "__main__":
    _serve()
