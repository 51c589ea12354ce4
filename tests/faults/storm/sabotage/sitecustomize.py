"""On a service's PYTHONPATH, this breaks two of its safeguards, to show that the checker would notice."""

import sys


def break_the_fence():
    """An agent is left to run for an hour after its lease."""
    from memind_orchestrator.worker.fence import Fence

    honest = Fence.__init__
    Fence.__init__ = lambda fence, deadline: honest(fence, deadline + 3600)


def break_deduplication():
    """A Portal event is recorded as often as it comes."""
    from memind_domain import evidence
    from memind_domain.deciders import DECIDERS
    from memind_domain.deciders.decider import Decider
    from memind_schemas.portal import Receipt, ShadowCompleted

    def record(event, turn):
        stream = turn.record(evidence.stream_of(event.event_id), evidence.record(event, turn.now))
        return Receipt(event.event_id, True, stream.position)

    DECIDERS[ShadowCompleted] = Decider(record, DECIDERS[ShadowCompleted].names)


if "worker" in sys.orig_argv:
    break_the_fence()
if "engine" in sys.orig_argv:
    break_deduplication()
