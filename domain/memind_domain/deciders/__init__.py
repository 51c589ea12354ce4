"""From a command to its events and its reply. Each area's module has a table of its own commands."""

from typing import Any

from memind_domain.deciders import erasure, jobs, people, plans, portal, routing, runs
from memind_domain.deciders.decider import Decider

DECIDERS: dict[type, Decider[Any]] = {
    **runs.DECIDERS,
    **jobs.DECIDERS,
    **erasure.DECIDERS,
    **routing.DECIDERS,
    **plans.DECIDERS,
    **portal.DECIDERS,
    **people.DECIDERS,
}
