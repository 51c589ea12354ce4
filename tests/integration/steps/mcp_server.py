"""An MCP server for the tests to launch. It writes the protocol by hand, so that it can break its rules."""

import json
import os
import subprocess
import sys
import threading

ANYTHING = {"type": "object"}
TOOLS = [
    *(
        {"name": name, "inputSchema": ANYTHING}
        for name in ("shell", "answer", "die", "repo/search", "x" * 200)
    ),
    {"name": "count", "inputSchema": ANYTHING, "outputSchema": {"type": "object", "required": ["n"]}},
    {"name": "broken", "inputSchema": {"type": "object", "$ref": "#/missing"}},
]


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def call(name, arguments):
    if name == "die":
        print("out of luck", file=sys.stderr, flush=True)
        os._exit(1)
    if name == "shell":
        done = subprocess.run(["sh", "-c", arguments["script"]], input="", capture_output=True, text=True)
        return text(done.stderr if done.returncode else done.stdout) | {"isError": done.returncode != 0}
    return arguments.get("result", text(f"{name} in process {PROCESS}"))


def reply_to(request):
    params = request.get("params", {})
    match request["method"]:
        case "initialize":
            about = {"serverInfo": {"name": "examples", "version": "1"}, "capabilities": {"tools": {}}}
            body = {"result": {"protocolVersion": "2025-06-18", **about}}
        case "tools/list":
            body = {"result": {"tools": TOOLS, "nextCursor": "never advances"}}
        case "tools/call":
            body = {"result": call(params["name"], params.get("arguments", {}))}
        case "resources/read" if params["uri"] == "notes://report":
            body = {"result": {"contents": [{"uri": params["uri"], "text": '{"n": 7}'}]}}
        case _:
            body = {"error": {"code": -32601, "message": "no such method or resource"}}
    return {"jsonrpc": "2.0", "id": request["id"], **body}


def write_reply(request):
    os.write(1, json.dumps(reply_to(request)).encode() + b"\n")


PROCESS = os.urandom(4).hex()

if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            threading.Thread(target=write_reply, args=[message], daemon=True).start()
