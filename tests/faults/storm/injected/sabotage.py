"""Breaks some of a service's safeguards, to show that the checker would notice."""

import os
import sys
from contextlib import suppress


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


def break_the_journal():
    """Do not finish an interrupted apply, overwrite people's edits, and apply what was never committed."""
    from memind_orchestrator.worker.workspace import Applied, Journal, WorkspaceError, journal, journal_steps

    apply = Journal.apply

    def apply_unless_begun(self, stop=None):
        return Applied() if (self.workspace / self.name / journal.BEGUN).exists() else apply(self, stop)

    def overwrite(opened, parent, step):
        os.rename(step.staged_name, step.name, src_dir_fd=opened.staged, dst_dir_fd=parent)
        return True

    def never_discard(self, stop=None):
        with suppress(WorkspaceError):
            self.apply(stop)
        self.delete(stop)

    Journal.apply, journal_steps.replace_file = apply_unless_begun, overwrite
    Journal.finish_or_discard = never_discard


def install():
    if "worker" in sys.orig_argv:
        break_the_lease_deadline()
        break_the_journal()
    if "engine" in sys.orig_argv:
        break_deduplication()
