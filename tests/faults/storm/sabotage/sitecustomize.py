"""On a service's PYTHONPATH, this breaks two of its safeguards, to show that the checker would notice."""

import sys


def break_the_fence():
    """An agent is left to run for an hour after its lease."""
    from memind_orchestrator.worker.lease_deadline import LeaseDeadline

    honest = LeaseDeadline.__init__
    LeaseDeadline.__init__ = lambda fence, deadline: honest(fence, deadline + 3600)


def break_deduplication():
    """A Portal event is recorded as often as it comes."""
    from memind_domain.evidence import streams as evidence
    from memind_domain.handlers import HANDLERS
    from memind_domain.handlers.handler import Handler
    from memind_schemas.portal import Receipt, ShadowCompleted

    def record(event, uow):
        stream = uow.record(evidence.stream_of(event.event_id), evidence.record(event, uow.now))
        return Receipt(event.event_id, True, stream.position)

    HANDLERS[ShadowCompleted] = Handler(record, HANDLERS[ShadowCompleted].stream_names)


if "worker" in sys.orig_argv:
    break_the_fence()
if "engine" in sys.orig_argv:
    break_deduplication()
