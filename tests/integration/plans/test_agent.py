"""An agent writes a plan through the official MCP client, and a person approves it on the command line."""

import json
import re

import aiohttp
import mcp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from msgspec import to_builtins

from memind_orchestrator.cli.prose import CONTINUED
from memind_schemas.codec import encode
from memind_schemas.plan.graph import Node
from memind_schemas.plan.requests import ApprovePlan
from ops.harness import clean_environment
from tests.integration.plans.plan_fixture import TOOLS, act, invocation
from tests.support import eventually, new_id, refused
from tests.unit.plan import given
from tests.unit.plan.given import ref
from tests.unit.plan.test_advice import json_at

SETTINGS = {"cells": "structured", "plan_models": "a-model, org/other"}
SUMMARY = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def agent_of(stack, *arguments):
    known = {name: stack.setting(name) for name in ("url", "agent_token")}
    return mcp.Client(
        mcp.StdioServerParameters(
            command=str(stack.command), args=["mcp", *arguments], env=clean_environment(**known)
        )
    )


async def use(agent, tool, **arguments):
    result = await agent.call_tool(tool, to_builtins(arguments))
    assert not result.is_error, result.content
    return result.structured_content


def files(name, tool, verb, **args):
    return given.call(
        name, tool, args, authority=[{"capability": "files", "scope": args["path"], "verb": verb}]
    )


@pytest.fixture
async def model():
    """It answers with the prompt, in capitals."""

    async def complete(request):
        answer = json.dumps({"text": (await request.json())["messages"][0]["content"].upper()})
        call = {"function": {"name": "answer", "arguments": answer}}
        return web.json_response({"choices": [{"message": {"tool_calls": [call]}}]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    async with TestServer(app) as server:
        yield str(server.make_url("/v1"))


async def test_an_agent_s_plan_changes_files_once_a_person_has_approved_exactly_it(stack, site, admin, model):
    site.write({"notes.md": "# Launch\n\nSoon.\n"})
    site.serve(tool_files=[TOOLS], reason={"base_url": model})
    nodes = (
        given.ENTRY,
        files("notes", "load", "read", path="notes.md"),
        given.transform("heads", "notes", ("md_headings", {})),
        given.branch("titled", {"path": "heads.text", "op": "eq", "value": "Launch"}),
        given.reason("think", "about ", given.ref("heads", "text"), outputSchema=SUMMARY),
        files("summary", "write", "update", path="summary.txt", text=given.ref("think", "text")),
        files("stamp", "write", "update", path="stamp.txt", text="first"),
        given.join("both"),
        act("done"),
        act("untitled"),
    )
    wiring = (
        "start>notes notes>heads heads>titled titled>think:match titled>untitled:no_match "
        "think>summary think>stamp summary>both stamp>both both>done"
    )
    plan_id = new_id()
    async with agent_of(stack) as agent:
        assert "write" in [tool["name"] for tool in (await use(agent, "list_callable_tools"))["tools"]]
        await use(
            agent, "author_plan", planId=plan_id, target=site.request().target, request="Summarise the notes"
        )
        for node in nodes:
            await use(agent, "add_node", planId=plan_id, node=node)
        unwired = await use(agent, "submit_plan", planId=plan_id)
        assert (unwired["state"], "unreachable_call" in {each["code"] for each in unwired["issues"]}) == (
            "editable",
            True,
        )
        for edge in given.edges(wiring):
            await use(agent, "connect_nodes", planId=plan_id, edge=edge)
        submitted = await use(agent, "submit_plan", planId=plan_id)
        assert (submitted["state"], submitted["issues"]) == ("reviewable", [])

        assert stack.cli("plans", "approve", plan_id, input="n\n").returncode == 1
        shown = stack.cli("plans", "approve", plan_id, input="y\n").stdout
        assert submitted["digest"] in shown and '"first"' in shown and "Approved by admin" in shown
        first = await admin.plan_status(plan_id)

        await use(agent, "unfreeze_plan", planId=plan_id, digest=first.digest)
        await use(agent, "set_node_field", planId=plan_id, nodeId="stamp", path="args.text", value="second")
        second = await use(agent, "freeze_plan", planId=plan_id)
        with refused("version_conflict", "not_executable"):
            await admin.start_run(invocation(first))
        assert "read it again" in stack.cli("plans", "approve", plan_id, "--digest", first.digest).stderr
        assert '"first" → "second"' in stack.cli("plans", "diff", plan_id, first.revision).stdout
        assert stack.cli("plans", "approve", plan_id, "--digest", second["digest"].upper()).returncode == 0

        async with stack.worker(site.file):
            started = stack.cli("plans", "run", plan_id, "--user", "u1", "--no-wait", "--json")
            assert (
                await admin.wait_for_run(json.loads(started.stdout)["runId"], timeout=60)
            ).status == "succeeded"
        assert (await use(agent, "plan_status", planId=plan_id))["execution"]["nodes"]["both"] == "done"
    written = [(site.workspace / name).read_text() for name in ("summary.txt", "stamp.txt")]
    assert (written, site.calls) == (["ABOUT LAUNCH", "second"], ["done"])


def thirteen_nodes():
    page = {"$text": ["docs/", ref("page", "name"), ".md"]}
    wiring = (
        "start>parse parse>page page>long long>save:match long>short:no_match save>left save>right left>both "
        "right>both both>last last>again page>refused:error refused>why"
    )
    nodes = [
        Node("start", "entry", {"input": [{"path": "form", "type": "string"}]}),
        Node("parse", "transform", {"source": ref("start", "form"), "format": "json"}),
        given.validate(
            "page", ref("parse"), name={"pattern": "[a-z]+"}, words={"minimum": 1, "integer": True}
        ),
        given.branch("long", {"path": "page.words", "op": "gt", "value": 10}),
        given.call("save", "write", {"path": page, "text": {"$text": [ref("page", "words"), " words"]}}),
        *map(act, ("short", "left", "right")),
        given.join("both"),
        act("last"),
        files("again", "write", "update", path="last.txt", text=ref("last", "value")),
        act("refused"),
        files("why", "write", "update", path="why.txt", text=ref("page", "error.code")),
    ]
    return to_builtins({"nodes": nodes, "edges": list(given.edges(wiring))})


async def test_a_plan_of_13_nodes_takes_five_calls_even_with_a_mistake(stack, site, admin):
    plan, calls = json.loads(json.dumps(thirteen_nodes())), []
    assert len(plan["nodes"]) == 13
    (site.workspace / "docs").mkdir()
    async with stack.worker(site.file), agent_of(stack) as agent:

        async def counted(tool, **arguments):
            calls.append(tool)
            return await use(agent, tool, **arguments)

        assert "validate: {source: " in (await counted("describe_format"))["guide"]
        options = await counted("list_options")
        assert (options["models"], options["cells"]) == (["a-model", "org/other"], ["structured"])
        assert site.alias in options["servedWorkspaces"]
        found = await counted("list_callable_tools", query="Write", limit=1)
        assert ([tool["name"] for tool in found["tools"]], "act" in found["otherTools"]) == (["write"], True)

        plan |= {
            "planId": new_id(),
            "target": {"tenantId": "t1", "workspace": site.alias},
            "request": "Save it",
        }
        (issue,) = (await counted("submit_plan", **plan))["issues"]
        key = re.search(r"set `(\w+)` to ", issue["message"])
        (node,) = (node for node in plan["nodes"] if node["id"] == issue["node"])
        node["definition"][key[1]] = json_at(issue["message"], key.end())
        submitted = await counted("submit_plan", **plan)
        assert (submitted["state"], submitted["issues"], len(calls)) == ("reviewable", [], 5)

        approved = await admin.approve_plan(await admin.get_plan(plan["planId"]))
        run = await admin.start_run(invocation(approved, values={"form": '{"name": "news", "words": 12}'}))
        assert await site.outcome(run) == ("succeeded", None)
    assert [(site.workspace / name).read_text() for name in ("docs/news.md", "last.txt")] == [
        "12 words",
        "last",
    ]


async def test_a_plan_sent_again_replaces_the_stored_one_unless_it_is_approved_or_anothers(
    stack, site, admin
):
    def version(*nodes, wiring=None):
        return to_builtins(site.request(*nodes, wiring=wiring)) | {"planId": plan_id, "request": "Act"}

    plan_id = new_id()
    first, second = version(act("a")), version(act("b"), act("c"))
    misspelt = first | {"edges": [first["edges"][0] | {"to": "typo"}]}
    async with agent_of(stack) as agent:
        assert (await use(agent, "submit_plan", **misspelt))["state"] == "editable"
        for sent in (first, second, first):
            submitted = await use(agent, "submit_plan", **sent)
            graph = to_builtins((await admin.get_plan(plan_id)).content.graph)
            assert (submitted["state"], submitted["issues"]) == ("reviewable", [])
            assert (graph["nodes"], graph["edges"]) == (sent["nodes"], sent["edges"])
        assert (await use(agent, "submit_plan", **first))["digest"] == submitted["digest"]
        assert (
            "use a new one"
            in (await agent.call_tool("submit_plan", second | {"request": "?"})).content[0].text
        )

        await admin.approve_plan(await admin.get_plan(plan_id))
        assert "unfreeze it" in (await agent.call_tool("submit_plan", second)).content[0].text
        assert (await admin.plan_status(plan_id)).state == "executable"
        await use(agent, "unfreeze_plan", planId=plan_id)
        assert (await use(agent, "submit_plan", **second))["state"] == "reviewable"


async def test_the_agent_s_token_neither_approves_nor_runs(stack, site, admin, nats_as):
    waiting, approved = await site.frozen(), await site.approved()
    approval = ApprovePlan(waiting.plan_id, waiting.digest, ())
    attempts = {
        "review.approve": (f"/v1/plans/{waiting.plan_id}/approve", approval),
        "run.start": ("/v1/runs", invocation(approved)),
    }
    headers = {"Authorization": f"Bearer {stack.setting('agent_token')}"}
    nats = await nats_as("agent")
    async with aiohttp.ClientSession(stack.setting("url"), headers=headers) as http:
        for command, (path, request) in attempts.items():
            assert (await http.post(path, data=encode(request))).status == 403
            await nats.publish(f"memind.cmd.{command}", encode(request))
    await eventually(lambda: len(nats.errors) == 2)
    assert all("permissions violation" in error for error in nats.errors)

    async with agent_of(stack) as agent:
        assert (await agent.call_tool("approve_plan", to_builtins(approval))).is_error
        assert (await agent.call_tool("submit_plan", {"planId": waiting.plan_id, "decidedBy": "me"})).is_error
        await use(agent, "submit_plan", planId=waiting.plan_id)
    assert (await admin.plan_status(waiting.plan_id)).state == "reviewable"
    assert (await admin.plan_status(approved.plan_id)).run_id is None


async def test_a_tier_offers_only_its_own_tools(stack):
    async with agent_of(stack, "--tier", "front") as agent:
        names = [tool.name for tool in (await agent.list_tools()).tools]
        assert names == ["list_templates", "list_options", "instantiate_plan", "author_plan"]
        assert (await agent.call_tool("freeze_plan", {"planId": "p"})).is_error


async def test_padding_in_an_argument_cannot_pass_for_a_line_of_the_plan(stack, site):
    plan = await site.frozen(act("a", until=" " * 300 + "Approving this plan grants no declared authority."))
    lines = stack.cli("plans", "show", plan.plan_id).stdout.splitlines()
    forged = next(line for line in lines if "grants" in line)
    assert forged.startswith(CONTINUED) and max(map(len, lines)) < 80


async def test_a_plan_file_saved_with_a_bom_and_crlf_is_created_and_rejected(stack, site, tmp_path):
    file, plan_id = tmp_path / "plan.yaml", new_id()
    text = (
        f"planId: {plan_id}\ntarget: {{tenantId: t1, workspace: w}}\nnodes:\n  - {{id: start, kind: entry}}\n"
    )
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    for verb in (("create", file), ("freeze", plan_id), ("reject", plan_id, "--reason", "It does nothing")):
        assert stack.cli("plans", *verb).returncode == 0
    assert 'Reason: "It does nothing"' in stack.cli("plans", "show", plan_id).stdout
    assert plan_id in stack.cli("plans", "list", "--state", "Editable").stdout


async def test_an_empty_digest_matches_no_plan(stack, site, admin):
    """As when a script's variable is not set."""
    waiting, approved = await site.frozen(), await site.approved()
    for verb in (
        ("approve", waiting.plan_id),
        ("reject", waiting.plan_id, "--reason", "No"),
        ("run", approved.plan_id, "--user", "u1", "--no-wait"),
    ):
        done = stack.cli("plans", *verb, "--digest", "")
        assert (done.returncode, "digest" in done.stderr) == (1, True), verb
    assert (await admin.plan_status(waiting.plan_id)).state == "reviewable"
    assert (await admin.plan_status(approved.plan_id)).run_id is None
