"""Bad requests get an error that names the cause, and do not affect other requests."""

import asyncio
import io
import json
from urllib.parse import urlsplit

import pytest

from tests.support import eventually, observing, run_json


def body(**changes):
    return json.dumps(run_json(**changes)).encode()


def with_raw_value(field, text):
    return body(**{field: "HERE"}).replace(b'"HERE"', text)


BAD = {
    "not json": (b"{", "truncated"),
    "not an object": (b"[]", "object"),
    "missing field": (b"{}", "version"),
    "unknown field": (body(userMessage="hi"), "userMessage"),
    "unknown nested field": (body(policy={"sideEffectsAllowed": False, "x": 1}), "policy"),
    "unknown version": (body(version="orchestrator-run-v2"), "version"),
    "empty id": (body(runId=""), "runId"),
    "overlong id": (body(runId="x" * 513), "runId"),
    "escaped nul": (body(runId="a\0b"), "runId"),
    "literal nul": (with_raw_value("runId", b'"a\0b"'), "runId"),
    "final newline": (body(runId="a\n"), "runId"),
    "lone surrogate": (body(requestId="\ud800"), "requestId"),
    "lone low surrogate": (body(requestId="a\udc00b"), "requestId"),
    "bad utf-8": (with_raw_value("requestId", b'"\xff"'), "requestId"),
    "prose as a label": (body(taskType="my secret plan"), "taskType"),
    "beyond 2^53": (body(configVersion=2**63), "configVersion"),
    "5000 digits": (with_raw_value("configVersion", b"9" * 5000), "configVersion"),
    "infinite": (with_raw_value("configVersion", b"1e400"), "configVersion"),
    "nan": (with_raw_value("configVersion", b"NaN"), "configVersion"),
    "deep": (with_raw_value("workflow", b"[" * 100_000 + b"]" * 100_000), "workflow"),
    "user content": (body(instruction="my secret plan"), "instruction"),
}


@pytest.mark.parametrize("case", BAD)
async def test_a_bad_request_gets_the_same_error_on_both_paths(http, nats_as, case):
    request, named = BAD[case]
    response = await http.post("/v1/runs", data=request)
    reply = await (await nats_as("service")).request("memind.cmd.run.start", request, 5)
    error = (await response.json())["error"]
    assert (response.status, error["code"]) == (400, "invalid_request")
    assert named in error["message"]
    assert "secret" not in error["message"]
    assert json.loads(reply.data) == {"error": error}


async def test_bad_requests_do_not_affect_others_in_their_batch(client, nats_as):
    nats = await nats_as("service")
    calls = []
    for request, _ in BAD.values():
        calls += [nats.request("memind.cmd.run.start", request, 5), client.start_run(observing())]
    assert all(run.created for run in (await asyncio.gather(*calls))[1::2])


async def test_the_size_limit_is_exact(http, nats_as):
    nats = await nats_as("service")
    assert (await http.post("/v1/runs", data=body().ljust(512 * 1024))).status == 201
    assert (await http.post("/v1/runs", data=body().ljust(512 * 1024 + 1))).status == 413
    assert (await http.post("/v1/runs", data=io.BytesIO(bytes(2**21)), chunked=True)).status == 413
    reply = await nats.request("memind.cmd.run.start", body().ljust(512 * 1024 + 1), 5)
    assert json.loads(reply.data)["error"]["code"] == "too_large"


@pytest.mark.parametrize(
    ("method", "target", "data", "status", "named"),
    [
        ("GET", "/v1/runs?limit=0", None, 400, "limit"),
        ("GET", "/v1/runs?limit=1001", None, 400, "limit"),
        ("GET", "/v1/runs?after=" + "9" * 30, None, 400, "after"),
        ("GET", "/v1/runs?status=done", None, 400, "status"),
        ("GET", "/v1/runs?colour=red", None, 400, "colour"),
        ("GET", "/v1/runs?limit=1&limit=2", None, 400, "limit"),
        ("GET", "/v1/runs/a%00b", None, 400, "runId"),
        ("POST", "/v1/runs/a%0Ab/cancel", None, 400, "runId"),
        ("POST", "/v1/runs/a/cancel", b'{"runId": "b"}', 400, "runId"),
        ("POST", "/v1/runs/a/cancel", b'{"x":' + b"[" * 99_999, 400, "nested"),
        ("POST", "/v1/runs/a/cancel?force=1", None, 400, "query"),
        ("GET", "/v2/runs", None, 404, "route"),
        ("PUT", "/v1/runs", None, 405, "POST"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_bad_url_is_refused_by_name(http, method, target, data, status, named):
    response = await http.request(method, target, data=data)
    assert response.status == status
    assert named in (await response.json())["error"]["message"]


async def test_a_malformed_header_does_not_put_its_token_in_the_log(stack):
    token, url = stack.setting("service_token"), urlsplit(stack.setting("url"))
    log_size = stack.log_file.stat().st_size
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    writer.write(f"GET /v1/runs HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\r\n\r\n".encode())
    assert b" 400 " in await reader.readline()
    writer.close()
    await writer.wait_closed()
    new_lines = await eventually(lambda: stack.log_file.read_bytes()[log_size:])
    assert token.encode() not in new_lines
    assert "library_message" in [json.loads(line)["action"] for line in new_lines.splitlines()]
