"""A program for the sandbox. It makes the model calls that its argument lists, and prints each reply as JSON."""

import http.client
import json
import os
import sys
import urllib.parse

base = urllib.parse.urlsplit(os.environ.get("OPENAI_BASE_URL") or os.environ["ANTHROPIC_BASE_URL"])
key = os.environ.get("OPENAI_API_KEY") or os.environ["ANTHROPIC_API_KEY"]
with open("made", "w") as made:  # noqa: PTH123
    made.write("by the agent")
for call in json.loads(sys.argv[1]):
    connection = http.client.HTTPConnection(base.netloc)
    body = {"model": os.environ["MEMIND_MODEL"], "messages": []} | call.get("body", {})
    connection.request(
        "POST", call["path"], json.dumps(body), {"Authorization": f"Bearer {call.get('key', key)}"}
    )
    response = connection.getresponse()
    reply = {"status": response.status, "retry_after": response.getheader("Retry-After"), "text": ""}
    try:
        while chunk := response.read1():
            reply["text"] += chunk.decode()
            if "think" in reply["text"]:
                print("the stream has begun", flush=True)
    except http.client.IncompleteRead:
        reply["status"] = "broken"
    print("reply", json.dumps(reply), flush=True)
sys.exit(reply["status"] != 200)
