"""Command handlers, in one module per area.

A handler reads streams through a unit of work, calls the rules, records their events and returns the reply.
Each module lists its commands in a `HANDLERS` table. The slow plan commands are in `authoring` instead.
"""

from typing import Any

from memind_domain.handlers import (
    canary,
    erasure,
    jobs,
    people,
    plan_runs,
    plans,
    portal,
    restore,
    rollout,
    routing,
    runs,
    users,
    webhooks,
)
from memind_domain.handlers.handler import Handler

HANDLERS: dict[type, Handler[Any]] = {
    **runs.HANDLERS,
    **jobs.HANDLERS,
    **erasure.HANDLERS,
    **users.HANDLERS,
    **routing.HANDLERS,
    **rollout.HANDLERS,
    **restore.HANDLERS,
    **plans.HANDLERS,
    **plan_runs.HANDLERS,
    **portal.HANDLERS,
    **canary.HANDLERS,
    **people.HANDLERS,
    **webhooks.HANDLERS,
}
