"""From a command to its events and its reply. Each area's module has a table of its own commands."""

from typing import Any

from memind_domain.handlers import erasure, jobs, people, plans, portal, routing, runs
from memind_domain.handlers.handler import Handler

HANDLERS: dict[type, Handler[Any]] = {
    **runs.HANDLERS,
    **jobs.HANDLERS,
    **erasure.HANDLERS,
    **routing.HANDLERS,
    **plans.HANDLERS,
    **portal.HANDLERS,
    **people.HANDLERS,
}
