"""Loaded by schemathesis."""

import schemathesis


@schemathesis.hook
def before_call(context, case, kwargs):
    # The api would post to a generated address.
    if isinstance(case.body, dict) and isinstance(case.body.get("url"), str):
        case.body["url"] = "not an address"
    # A valid request may ask the engine to wait for a minute.
    if isinstance(case.body, dict) and type(wait := case.body.get("waitMs")) is int and 0 < wait <= 60_000:
        case.body["waitMs"] = 1
