"""A wiring report enters the log only if it says something new."""

import json

from memind_domain.evidence import wiring
from memind_orchestrator.engine.intake import decode_portal_event
from tests.portals import event_json
from tests.support import refused
from tests.unit.fake_engine import given


def event(serial, **fields):
    numbered = {"bootId": "b1", "serial": serial} if serial else {}
    return {key: value for key, value in event_json(**numbered, **fields).items() if value is not None}


def report(serial=None, enabled=True, **fields):
    data = {"portalId": "p1", "shadowWiringEnabled": enabled}
    return event(serial, type="portal_wiring_reported", runId=None, data=data, **fields)


def decoded(body):
    return decode_portal_event(json.dumps(body).encode())


def logged(*bodies):
    return [(each.event.event.serial, each.event.omitted) for each in given(*map(decoded, bodies)).log]


def test_unchanged_reports_are_left_out_and_the_next_event_names_their_serials():
    assert logged(report(1), report(2), report(3), event(4), report(5), event(6), event(7)) == [
        (1, None),
        (4, (2, 3)),
        (6, (5, 5)),
        (7, None),
    ]


def test_a_changed_report_is_recorded():
    assert logged(report(1), report(2), report(3, enabled=False)) == [(1, None), (3, (2, 2))]


def test_a_report_that_reveals_a_gap_or_fills_one_is_recorded():
    assert logged(report(1), report(3), report(2)) == [(1, None), (3, None), (2, None)]


def test_a_day_of_reports_adds_six_events_or_one_if_they_have_no_serials():
    assert len(logged(*(report(serial) for serial in range(1, 2881)))) == 6
    assert len(logged(*(report() for _ in range(2880)))) == 1


def test_a_report_that_repairs_a_refusal_is_recorded():
    engine = given(decoded(report(1)))
    with refused("invalid_request"):
        engine.when(decoded(report(2, eventId="e2", stray=1)))
    assert engine.when(decoded(report(2, eventId="e2"))).created


def test_the_process_heard_longest_ago_is_forgotten_first():
    processes = wiring.PortalProcesses()
    for number in (0, 1, 0, *range(2, wiring.MAX_PROCESSES + 1)):
        processes.put(wiring.PortalProcess(str(number)), save=False)
    assert processes.get("0") and not processes.get("1")
