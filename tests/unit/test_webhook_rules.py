import json
from typing import get_args

import pytest
from msgspec.structs import replace

from memind_domain.webhooks import backoff, messages, registry
from memind_schemas.codec import encode
from memind_schemas.erasure import Erased
from memind_schemas.rollout import RolloutPaused
from memind_schemas.stored import RecordedEvent
from memind_schemas.webhooks import (
    AddWebhook,
    MessageType,
    ReadinessChanged,
    RecordReadiness,
    RemoveWebhook,
    WebhookAdded,
    WebhookRemoved,
)
from tests.support import refused
from tests.unit.fake_engine import NOW, given

ADD = AddWebhook(
    "pager", "https://pager.example/t0ken", registry.secret(bytes(32)), ("run.ended", "run.halted")
)


def test_a_repeat_changes_nothing_and_another_request_for_the_name_is_refused():
    engine = given(ADD)
    assert not engine.when(replace(ADD, events=("run.halted", "run.ended", "run.ended"))).changed
    for change in (
        {"url": "https://other.example"},
        {"secret": registry.secret(b"x" * 32)},
        {"events": ("run.ended",)},
    ):
        with refused("idempotency_conflict", "remove it"):
            engine.when(replace(ADD, **change))


def test_removing_erases_the_destination_and_frees_the_name_but_not_the_number():
    engine = given(ADD)
    assert engine.when(RemoveWebhook("pager")).changed
    assert engine.events == [WebhookRemoved("pager"), Erased("deleted", {})]
    assert not engine.when(RemoveWebhook("pager")).changed
    engine.when(ADD)
    assert engine.events[0] == WebhookAdded("pager", 2, ("run.halted", "run.ended"))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("url", url) for url in ("", "pager.example", "file:///x", "http:///x", "http://[", "http://a:0")),
        *(("url", url) for url in ("http://a:99999", "http://a/b c", "http://a/\r\nb: c", "http://\xe9")),
        *(("secret", secret) for secret in ("", "whsec_\xe9", ADD.secret[6:], ADD.secret + "!")),
        *(("secret", registry.secret(bytes(size))) for size in (23, 65)),
        ("name", ".."),
    ],
)
def test_a_malformed_field_is_refused(field, value):
    with refused("invalid_request", f"{field}: "):
        given(replace(ADD, **{field: value}))


def test_the_number_of_endpoints_is_limited():
    engine = given(*(replace(ADD, name=f"n{n}") for n in range(registry.MAX_ENDPOINTS)))
    with refused("invalid_request", "remove one first"):
        engine.when(ADD)


def test_readiness_is_recorded_only_when_it_changes_between_ready_and_not_ready():
    verdicts = ("a",), (), (), ("b",), ("c",)
    engine = given(*map(RecordReadiness, verdicts))
    assert [each.event for each in engine.log] == [
        ReadinessChanged(True, ()),
        ReadinessChanged(False, ("b",)),
    ]


def test_every_type_of_message_has_an_event():
    assert set(messages.BY_EVENT_TYPE.values()) == set(get_args(MessageType))


def test_a_rollouts_message_leaves_out_the_reason_that_a_person_wrote():
    paused = RecordedEvent(7, "rollout/current", 2, NOW, RolloutPaused(1, 5, 3, "admin", "Ann complained"))
    assert json.loads(encode(messages.message([paused]))) == {
        "type": "rollout.moved",
        "timestamp": "2027-01-01T12:00:00Z",
        "position": 7,
        "data": {"number": 1, "move": "paused", "percent": 5, "routingVersion": 3, "pausedBy": "admin"},
    }


def test_waits_double_up_to_their_limits():
    assert [backoff.message_delay(n, 0) for n in (1, 2, 3, 11, 10**6)] == [1, 2, 4, 600, 600]
    assert backoff.message_delay(11, 1) == 480
    assert [backoff.endpoint_delay(n, 0) for n in (1, 2, 7, 10**6)] == [0.25, 0.5, 10, 10]
    assert [backoff.endpoint_delay(1, asked) for asked in (30, 10**9)] == [30, 3600]
