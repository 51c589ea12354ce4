"""The internal commands that the engine's timers send."""

from memind_domain.handlers.jobs import CheckJob
from memind_domain.handlers.plan_runs import CheckPlanRun
from memind_domain.handlers.unit_of_work import ClockReading
from memind_domain.scheduling.scheduler import Scheduler
from memind_schemas.base import Request


def due_commands(scheduler: Scheduler, reading: ClockReading, limit: int) -> list[Request]:
    """The commands that are due now: up to `limit` for each kind of timer."""
    return [
        *map(CheckJob, scheduler.take_due(*reading, limit)),
        *map(CheckPlanRun, scheduler.take_due_plan_runs(reading.now, limit)),
    ]
