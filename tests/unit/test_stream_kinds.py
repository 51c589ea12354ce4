"""Stream names are stored in the log, so they must never change."""

import pytest

from memind_domain import job, person, routing, run, user_erasure
from memind_domain.canary import guard
from memind_domain.canary import streams as canary
from memind_domain.evidence import streams as evidence
from memind_domain.log.fold import STREAM_KINDS
from memind_domain.plan import catalogue
from memind_domain.plan import state as plan
from memind_domain.plan.execution import state as execution
from memind_domain.rollout import state as rollout
from memind_domain.run import result
from memind_domain.scheduling import hold
from memind_domain.webhooks import readiness, registry

STORED_NAMES = {
    "run/r1": run.stream_of("r1"),
    "admission/r1": run.admission_stream("r1"),
    "job/j1": job.stream_of("j1"),
    "result/j1/2": result.report_stream("j1", 2),
    "result/j1/conflicts": result.conflicts_stream("j1"),
    "hold/j1/2": hold.stream_of("j1", 2),
    "routing/current": routing.STREAM,
    "person/ann": person.stream_of("ann"),
    "plan/p1": plan.stream_of("p1"),
    "catalogue/current": catalogue.STREAM,
    "execution/r1": execution.stream_of("r1"),
    "portal/e1": evidence.stream_of("e1"),
    "refusal/k": evidence.refusal_stream("k"),
    "handoff/r1": evidence.handoff_stream("r1"),
    "rollout/current": rollout.STREAM,
    "guard/current": guard.STREAM,
    "validation/r1": canary.VALIDATION_KIND.stream_of("r1"),
    "checkpoint/0000000000000000042": canary.checkpoint_stream(42),
    "acknowledgement/current": evidence.ACKNOWLEDGEMENTS,
    "webhooks/current": registry.STREAM,
    "destination/1": registry.destination_stream(1),
    "readiness/current": readiness.STREAM,
    "erasure/e1": user_erasure.KIND.stream_of("e1"),
    "replacement/42": user_erasure.REPLACEMENT_KIND.stream_of("42"),
}


@pytest.mark.parametrize(("stored", "name"), STORED_NAMES.items())
def test_a_stream_name_is_the_plain_string_that_the_log_stores(stored, name):
    assert (type(name), name) == (str, stored)


def test_the_fold_knows_each_kind_once():
    assert sorted(kind.name for kind in STREAM_KINDS) == sorted(
        {name.partition("/")[0] for name in STORED_NAMES}
    )
