"""The generated specs are current, valid by their own standards, and match a running stack."""

import json
import os
import subprocess
import sys
from pathlib import Path

import aiohttp
import jsonschema
import msgspec
import openapi_spec_validator
import pytest

from memind_orchestrator.api.service import Api
from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.settings import ApiSettings, load
from memind_orchestrator.store.database import Database
from memind_schemas import feeds
from memind_schemas.workers import ClaimJobs, Heartbeat
from ops.specs.files import ROOT, SCHEMAS, generated, orphans
from tests.support import ACTIVE_ROUTING, OPEN_GATES, active, database_of, run_json, take

ASYNCAPI_SCHEMAS = "@asyncapi/specs@6.11.1"

SETTINGS = OPEN_GATES


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


def spec(name):
    return json.loads((SCHEMAS / name).read_text())


def conforms(value, file, name=None):
    place = "components/schemas" if file == "openapi.json" else "$defs"
    schema = spec(file) | ({"$ref": f"#/{place}/{name}"} if name else {})
    jsonschema.Draft202012Validator(schema).validate(json.loads(msgspec.json.encode(value)))


@pytest.mark.fast
def test_the_generated_files_are_current():
    files = generated()
    stale = [path for path, text in files.items() if not path.exists() or path.read_text() != text]
    assert stale + orphans(files) == [], "run ops/generate"


def test_the_json_schemas_are_valid():
    for file in (SCHEMAS / "messages.json", *SCHEMAS.glob("contracts/*")):
        jsonschema.Draft202012Validator.check_schema(spec(file))


def test_the_openapi_document_is_valid():
    openapi_spec_validator.validate(spec("openapi.json"))


def test_the_asyncapi_document_is_valid(tmp_path):
    install = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
    subprocess.run([*install, "--prefix", tmp_path, ASYNCAPI_SCHEMAS], check=True, timeout=120)
    official = spec(tmp_path / "node_modules/@asyncapi/specs/schemas/3.0.0-without-$id.json")
    jsonschema.Draft7Validator(official).validate(spec("asyncapi.json"))


async def test_openapi_has_every_route_of_the_api(stack):
    settings = load(ApiSettings, stack.data_dir)
    async with Database(settings, "test") as database:
        routes = (
            Api(settings, database, ReconnectingConnection(settings, internal.CORE_USER))
            .application()
            .router.routes()
        )
    served = {(route.method.lower(), route.resource.canonical) for route in routes if route.method != "HEAD"}
    for_browsers = {(method, path) for method, path in served if path == "/" or path.startswith("/console")}
    described = {
        (method, path) for path, methods in spec("openapi.json")["paths"].items() for method in methods
    }
    assert served - for_browsers == described, "describe it in ops/specs/openapi.py"


async def test_the_api_serves_its_openapi_document_without_a_token(stack):
    async with aiohttp.request("GET", f"{stack.setting('url')}/openapi.json") as response:
        served, published = await response.json(), spec("openapi.json")
    del published["servers"]
    assert served == published


@pytest.mark.fast
def test_openapi_types_an_events_data_by_its_type():
    event = {"version": "orchestrator-event-v1", "eventId": "e", "sequence": 1, "position": 1, "actor": "a"}
    event |= {"timestamp": "2027-01-01T10:00:00Z", "type": "workflow_run_halted"}
    schema = spec("openapi.json") | {"$ref": "#/components/schemas/PublicEvent"}
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid(event | {"data": {"cause": "tool_error"}})
    assert not validator.is_valid(event | {"data": {"status": "failed"}})


@pytest.mark.fast
def test_a_contract_refuses_what_the_service_would():
    conforms(run_json(), "contracts/orchestrator-run-v1.json")
    for change in ({"runId": ""}, {"stray": 1}, {"version": "orchestrator-run-v2"}):
        with pytest.raises(jsonschema.ValidationError):
            conforms(run_json(**change), "contracts/orchestrator-run-v1.json")


async def test_a_real_run_conforms_from_its_request_to_the_log(stack, admin):
    request = active()
    await admin.set_routing(ACTIVE_ROUTING)
    async with stack.client("worker") as worker, admin.subscribe(feeds.RUNS) as updates:
        await worker.heartbeat(Heartbeat("w", ("aider",)))
        run = await admin.start_run(request)
        (claimed,) = (await worker.claim_jobs(ClaimJobs("w", "c", ("aider",), 1))).jobs
        conforms((await take(updates, 1))[0], "messages.json", "stream.runs")
    job = await admin.get_job(run.job_id)
    run_events, job_events = await admin.run_events(run.run_id), await admin.job_events(run.job_id)
    for message in (request, request.execution, run.decision, claimed.request, job, job.dispatch):
        conforms(message, f"contracts/{message.version}.json")
    for message in (*run_events.events, *job_events.events):
        conforms(message, f"contracts/{message.version}.json")
        conforms(message, "openapi.json", "PublicEvent")
    async with database_of(stack) as db:
        for kind, version, body in await db.fetch(
            "select type, version, body from memind_orchestrator.events"
        ):
            conforms(json.loads(body), "messages.json", f"event.{kind}.v{version}")


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("role", "paths"),
    [
        ("admin", "--exclude-path-regex=^/v1/(worker|streams)/"),
        ("worker", "--include-path-regex=^/v1/worker/"),
    ],
)
def test_the_api_passes_schemathesis(stack, role, paths, tmp_path):
    """Set FUZZ_EXAMPLES for a longer run. Streams are left out, since they never end."""
    argv = [
        *(Path(sys.executable).with_name("schemathesis"), "run", SCHEMAS / "openapi.json"),
        *(
            "--url",
            stack.setting("url"),
            "--header",
            f"Authorization: Bearer {stack.setting(f'{role}_token')}",
        ),
        paths,
        *("--phases", "fuzzing", "--seed", "1", "--max-examples", os.environ.get("FUZZ_EXAMPLES", "3")),
        # A schema cannot say every rule, so a request that fits it may still be refused.
        *("--checks", "all", "--exclude-checks", "positive_data_acceptance"),
        *("--suppress-health-check", "all", "--no-color"),
    ]
    hooks = {"SCHEMATHESIS_HOOKS": "tests.deployment.fuzzing_hooks", "PYTHONPATH": str(ROOT)}
    ended = subprocess.run(argv, cwd=tmp_path, env=os.environ | hooks, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
