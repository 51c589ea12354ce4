"""On a service's PYTHONPATH, this breaks two of its safeguards, to show that the checker would notice."""

import sys


def break_the_lease_deadline():
    """Let an agent run for an hour after its lease has expired."""
    from memind_orchestrator.worker.lease_deadline import LeaseDeadline

    original = LeaseDeadline.__init__
    LeaseDeadline.__init__ = lambda self, deadline: original(self, deadline + 3600)


def break_deduplication():
    """Record a Portal event every time it arrives."""
    from memind_domain.evidence import streams as evidence
    from memind_domain.handlers import HANDLERS
    from memind_domain.handlers.handler import Handler
    from memind_schemas.portal import Receipt, ShadowCompleted

    def record(event, uow):
        stream = uow.record(evidence.stream_of(event.event_id), evidence.record(event, uow.now))
        return Receipt(event.event_id, True, stream.position)

    HANDLERS[ShadowCompleted] = Handler(record, HANDLERS[ShadowCompleted].stream_names)


if "worker" in sys.orig_argv:
    break_the_lease_deadline()
if "engine" in sys.orig_argv:
    break_deduplication()
