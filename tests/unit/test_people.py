from datetime import UTC, datetime
from functools import reduce

import pytest

from memind_domain import person
from memind_schemas.people import IssueToken, TokenHash, TokenIssued, TokenRevoked
from memind_schemas.roles import Caller
from tests.support import refused

NOW = datetime(2027, 1, 1, tzinfo=UTC)
FIRST, SECOND = "1" * 64, "2" * 64
ISSUED = TokenIssued("mo.lin", "auditor", TokenHash(FIRST))


def given(*events):
    return reduce(lambda holder, event: person.evolve(holder, event, NOW), events, None)


@pytest.mark.parametrize(
    "name",
    ["admin", "ad.min", "adm1n", "adrnin", "engine", "w0rker", "Mo", "mo lin", "m\u043e", "1mo", "mo\n"],
)
def test_a_malformed_name_or_a_lookalike_of_a_role_is_refused(name):
    with refused("invalid_request", "name: "):
        person.issue(None, IssueToken(name, "admin", FIRST))


@pytest.mark.parametrize("name", ["molin", "mo-lin", "m0.1in", "rno.lin"])
def test_a_lookalike_of_another_name_is_refused_even_after_a_revocation(name):
    assert person.stream_of(name) == person.stream_of("mo.lin")
    with refused("idempotency_conflict", "would pass for"):
        person.issue(given(ISSUED, TokenRevoked("mo.lin")), IssueToken(name, "admin", SECOND))
    with refused("not_found"):
        person.revoke(given(ISSUED), name)


def test_a_repeat_changes_nothing_and_a_second_token_is_refused():
    assert person.issue(given(ISSUED), IssueToken("mo.lin", "auditor", FIRST)) == []
    assert person.revoke(given(ISSUED, TokenRevoked("mo.lin")), "mo.lin") == []
    for request in (IssueToken("mo.lin", "auditor", SECOND), IssueToken("mo.lin", "admin", FIRST)):
        with refused("idempotency_conflict", "revoke it first"):
            person.issue(given(ISSUED), request)


def test_a_late_repeat_does_not_bring_a_revoked_token_back():
    with refused("idempotency_conflict", "was revoked"):
        person.issue(given(ISSUED, TokenRevoked("mo.lin")), IssueToken("mo.lin", "auditor", FIRST))


def test_a_name_round_trips_through_a_token_and_a_nats_subject():
    caller = Caller("reviewer", "mo_lin+x@example.com")
    assert person.name_in_token(person.token(caller.person, bytes(32))) == caller.person
    assert ("." in caller.subject_token, Caller.from_subject_token(caller.subject_token)) == (False, caller)
