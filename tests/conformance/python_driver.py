"""Lets the conformance suite call the Python kit. docs/conformance.md has the protocol."""

import asyncio
import json
import re
import sys

from msgspec import to_builtins

from memind_orchestrator.portal import Check, HandoffInDoubt, PortalKit, Task, Work
from memind_schemas.errors import Refusal, SetupError


def build(kind, fields):
    """Construct it as a Portal would, without validation."""
    return kind(**{re.sub("(?=[A-Z])", "_", name).lower(): value for name, value in fields.items()})


def described(handoff):
    return handoff._asdict() | {"engine": handoff.engine}


async def call(kit, request):
    match request:
        case {"call": "observe", "tasks": tasks}:
            return [kit.observe(build(Task, task)) for task in tasks]
        case {"call": "finished", "tasks": tasks, "status": status}:
            for task in tasks:
                kit.finished(build(Task, task), status)
            return None
        case {"call": "validate", "task": task, "checks": checks}:
            clearance = await kit.validate_page_data(
                build(Task, task),
                [build(Check, check) for check in checks],
                page_count=request.get("pageCount", 0),
                publication_count=request.get("publicationCount", 0),
            )
            return {"outcome": clearance.outcome, "cleared": bool(clearance)}
        case {"call": "handOff", "task": task, "work": work}:
            return described(await kit.hand_off(build(Task, task), build(Work, work)))
        case {"call": "settle", "task": task}:
            return described(await kit.settle(build(Task, task)))
        case {"call": "result", "task": task}:
            return await kit.result(build(Task, task))
        case {"call": "routingVersion"}:
            return kit.routing_version
    raise ValueError(f"unknown request: {request}")


def write(**message):
    print(json.dumps(to_builtins(message)), flush=True)


async def answer(kit, request):
    try:
        write(id=request["id"], result=await call(kit, request))
    except HandoffInDoubt as error:
        kind = "run_deleted" if error.run_deleted else "in_doubt"
        write(id=request["id"], error={"kind": kind, "message": str(error)})
    except Exception as error:
        kind = error.code if isinstance(error, Refusal) else "exception"
        write(id=request["id"], error={"kind": kind, "message": str(error)})


async def serve():
    async with PortalKit() as kit:
        write(ready=True)
        calls = []
        while line := await asyncio.to_thread(sys.stdin.buffer.readline):
            calls.append(asyncio.create_task(answer(kit, json.loads(line))))
        for each in calls:
            each.cancel()


def main():
    try:
        asyncio.run(serve())
    except SetupError as error:
        write(error={"kind": "setup", "message": str(error)})
        sys.exit(1)


if __name__ == "__main__":
    main()
