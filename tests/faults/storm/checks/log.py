"""Checks on the event log. They share no code with the rules that wrote it."""

import re
from collections import Counter
from datetime import timedelta

_KIT_EVENT_STREAM = re.compile(r"portal/[0-9a-f]{32}-(\d+)")
_LEASE_ENDS = {
    f"executor_job_{end}"
    for end in ("unstarted_lease_expired", "retry_scheduled", "succeeded", "failed", "timed_out", "cancelled")
}


def acknowledged_once(history):
    times = Counter((row.stream, row.type) for row in history.log)
    streams = {row.position: row.stream for row in history.log}
    expected = {(ack.stream, ack.type): ack.nth for ack in history.acks}
    for ack in dict.fromkeys(history.acks):
        if (found := times[ack.stream, ack.type]) != expected[ack.stream, ack.type]:
            yield f"{ack.stream} has {ack.type} {found} times"
        elif ack.position and streams.get(ack.position) != ack.stream:
            yield f"{ack.stream} was acknowledged at {ack.position}, where the log has something else"


def no_gap_in_portals_events(history):
    """The id of an event from the kit is a boot id followed by a serial number."""
    serials = [int(found[1]) for row in history.log if (found := _KIT_EVENT_STREAM.fullmatch(row.stream))]
    for expected, serial in enumerate(sorted([*serials, *history.omitted_serials - set(serials)]), 1):
        if serial != expected:
            yield f"the kit's event {serial} is in the place of {expected}"


def one_lease_at_a_time(history):
    leased = set()
    for row in history.log:
        if row.type == "executor_job_leased":
            if row.stream in leased:
                yield f"{row.stream} got a second live lease at {row.position}"
            leased.add(row.stream)
        elif row.type in _LEASE_ENDS:
            leased.discard(row.stream)


def within_admission_limits(history):
    active, admitted = {}, []
    for row in history.log:
        run_id = row.stream.partition("/")[2]
        if row.type == "workflow_run_finalized":
            active.pop(run_id, None)
        elif row.type == "workflow_run_admitted":
            active[run_id] = user = history.users[run_id]
            admitted = [time for time in admitted if row.time - timedelta(minutes=1) < time <= row.time] + [
                row.time
            ]
            load = {
                "max_active_jobs": len(active),
                "max_active_jobs_per_subject": list(active.values()).count(user),
                "max_jobs_per_minute": len(admitted),
            }
            for limit, reached in load.items():
                if reached > history.limits[limit]:
                    yield f"admitting {run_id} made {reached}, over {limit}"


def chain_verifies(history):
    if not history.verdict["intact"]:
        yield str(history.verdict)
