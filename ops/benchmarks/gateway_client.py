"""The program that the gateway suite runs in the sandbox. It times model calls, and prints the times as JSON."""

import http.client
import json
import os
import sys
import time
import urllib.parse

seconds, request_bytes, stream = json.loads(sys.argv[1])
messages = [{"role": "user", "content": "x" * 1000}] * (request_bytes // 1000)
body = json.dumps({"model": os.environ["MEMIND_MODEL"], "messages": messages, "stream": stream}).encode()
connection = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"]).netloc)
headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
times, end = [], time.perf_counter() + seconds
while (started := time.perf_counter()) < end:
    connection.request("POST", "/v1/chat/completions", body, headers)
    response = connection.getresponse()
    assert response.status == 200 and response.read(1)
    first_chunk = time.perf_counter()
    response.read()
    times.append([round((moment - started) * 1000, 3) for moment in (first_chunk, time.perf_counter())])
print(json.dumps(times))
