"""The Page Data validation gate: a run clears it only with a committed verdict of `passed`."""

import asyncio
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from memind_orchestrator.client import Client
from memind_orchestrator.portal.dispatcher import BackgroundCall, Dispatcher
from memind_orchestrator.portal.log import log
from memind_orchestrator.portal.observer import is_observed
from memind_orchestrator.portal.routing_cache import CachedRouting
from memind_orchestrator.portal.task import Task
from memind_schemas.codec import decode, encode
from memind_schemas.errors import Refusal
from memind_schemas.validation import Check, ObservedRun, ObserveValidation, Verdict

Outcome = Verdict | Literal["not_selected", "timeout", "unavailable", "invalid", "not_enforced"]


@dataclass(frozen=True)
class Clearance:
    """True when Portal may mark the run successful."""

    outcome: Outcome

    def __bool__(self) -> bool:
        return self.outcome in ("passed", "not_enforced")


NOT_ENFORCED = Clearance("not_enforced")


class ValidationGate:
    """Sends a run's validation results. It waits for the verdict only when `enabled`."""

    def __init__(
        self, client: Client, dispatcher: Dispatcher, timeout_seconds: float, *, enabled: bool
    ) -> None:
        self._client = client
        self._dispatcher = dispatcher
        self._timeout_seconds = timeout_seconds
        self._enabled = enabled

    async def clear(
        self, task: Task, cached: CachedRouting | None, checks: Sequence[Check], pages: int, publications: int
    ) -> Clearance:
        validate = partial(self._validate, task, cached, tuple(checks), pages, publications)
        if cached and cached.kill_switch:
            return NOT_ENFORCED
        if self._enabled:
            return Clearance(await validate())
        self._dispatcher.submit(
            BackgroundCall(validate, partial(log.warning, "a validation was not observed: %s"))
        )
        return NOT_ENFORCED

    async def _validate(
        self,
        task: Task,
        cached: CachedRouting | None,
        checks: tuple[Check, ...],
        pages: int,
        publications: int,
    ) -> Outcome:
        if cached is None:
            return "unavailable"
        try:
            task.check()
            if not is_observed(task, cached):
                return "not_selected"
            observation = ObserveValidation(
                "page-data-validation-observation-v1",
                task.run_id,
                uuid.uuid4().hex,
                checks,
                pages,
                publications,
                ObservedRun(task.request_id or task.run_id, task.workflow, task.task_type, cached.version),
            )
            decode(encode(observation), ObserveValidation)  # a path in an error code must not leave Portal
            async with asyncio.timeout(self._timeout_seconds):
                return (await self._client.observe_validation(observation)).verdict
        except TimeoutError:
            return "timeout"
        except Refusal as refusal:
            log.warning("a validation was not observed: %s", refusal)
            return "invalid" if refusal.code in ("invalid_request", "too_large") else "unavailable"
        except Exception:
            log.exception("a validation failed unexpectedly")
            return "unavailable"
