"""What Portal calls."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from memind_domain.routing import state as routing
from memind_orchestrator.portal import handoff, origins
from memind_orchestrator.portal.handoff import Handoff, HandoffInDoubt, Work
from memind_orchestrator.portal.log import log
from memind_orchestrator.portal.observer import NativeStatus, decide
from memind_orchestrator.portal.routing_cache import CachedRouting
from memind_orchestrator.portal.runtime import KitRuntime
from memind_orchestrator.portal.settings import PortalSettings, WiringGate
from memind_orchestrator.portal.task import Task
from memind_orchestrator.portal.validation_gate import NOT_ENFORCED, Clearance
from memind_orchestrator.settings import load
from memind_schemas.errors import SETTING_PREFIX, Refusal
from memind_schemas.runs import Decision, RunSnapshot
from memind_schemas.validation import Check

_NOT_WIRED = routing.dry_run_decision(routing.Selection(False, "not_wired"))
_NOT_OBSERVED = routing.dry_run_decision(routing.Selection(False, "invalid_task"))


class PortalKit:
    """Enter it once, for the life of the process.

    `observe` and `finished` may be called from any thread. The coroutines belong to the loop that entered it.
    """

    def __init__(
        self, *, url: str | None = None, nats_url: str | None = None, data_dir: Path | None = None
    ) -> None:
        """Reads the environment, and raises `SetupError` if it is wrong or an address is not allowed."""
        self._settings: PortalSettings | None = None
        self._parts: KitRuntime | None = None
        if load(WiringGate, data_dir).shadow_observation_enabled:
            settings = load(PortalSettings, data_dir)
            url, nats_url = origins.choose(settings, url, nats_url)
            self._settings = settings.model_copy(update={"url": url, "nats_url": nats_url})

    async def __aenter__(self) -> Self:
        if self._settings:
            self._parts = KitRuntime(self._settings)
            await self._parts.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._parts:
            try:
                await self._parts.stop()
            finally:
                self._parts = None

    @property
    def routing_version(self) -> int | None:
        """The version that decisions go by, once routing has been read."""
        rules = self._parts and self._parts.follower.rules
        return rules.version if rules else None

    def observe(self, task: Task) -> Decision:
        """Shadow a run that Native executes. It never waits and never raises."""
        if not (parts := self._running()):
            return _NOT_WIRED
        try:
            task.check()
            rules = parts.follower.rules
            decision = decide(task, rules)
            parts.observer.observe(task, rules, decision)
        except Exception as error:
            _lose(parts, error)
            return _NOT_OBSERVED
        return decision

    def finished(self, task: Task, status: NativeStatus) -> None:
        """Say how Native's run ended. It never waits and never raises."""
        if parts := self._running():
            try:
                task.check()
                parts.observer.finished(task, parts.follower.rules, status)
            except Exception as error:
                _lose(parts, error)

    async def validate_page_data(
        self, task: Task, checks: Sequence[Check], *, page_count: int = 0, publication_count: int = 0
    ) -> Clearance:
        """Report what the delivery guards found. It waits for the verdict only if the gate is enforced."""
        if parts := self._running():
            return await parts.gate.clear(task, parts.follower.rules, checks, page_count, publication_count)
        enforced = self._settings and self._settings.page_data_validation_gate_enabled
        return Clearance("unavailable") if enforced else NOT_ENFORCED

    async def hand_off(self, task: Task, work: Work) -> Handoff:
        """In place of `observe`, once for each task: returns when the orchestrator has run it or never will.

        Raises `HandoffInDoubt` if it cannot tell which.
        """
        parts = self._parts
        rules = parts.follower.rules if parts and parts.settings.handoff_enabled else None
        if parts and rules and _is_offered(task, rules):
            run = await handoff.offer(parts.handoff_client, task, work, rules.version)
            return _conclude(parts, task, rules, run)
        return Handoff(self.observe(task), None)

    async def settle(self, task: Task) -> Handoff:
        """The answer that `hand_off` did not give, because it was in doubt, cancelled or in a Portal that died.

        It asks whatever routing now says, since the task may have been handed over before that changed.
        """
        if not (parts := self._parts):
            raise HandoffInDoubt(
                f"the kit cannot ask: enter it, with {SETTING_PREFIX}SHADOW_OBSERVATION_ENABLED=1"
            )
        task.check()
        run = await handoff.withdraw(parts.handoff_client, task)
        return _conclude(parts, task, parts.follower.rules, run)

    def _running(self) -> KitRuntime | None:
        parts = self._parts
        if self._settings and not parts:
            log.error("a run is missing from the evidence: the kit was used outside its `async with`")
        return parts


def _is_offered(task: Task, rules: CachedRouting) -> bool:
    try:
        task.check()
    except Refusal:
        return False
    return routing.allows_handoff(rules.config) and decide(task, rules).candidate_engine == "orchestrator"


def _conclude(parts: KitRuntime, task: Task, rules: CachedRouting | None, run: RunSnapshot) -> Handoff:
    concluded = handoff.conclude(run, decide(task, rules))
    if run.status == "declined":
        # The declined run has the task's id, so the observe-only run needs another.
        run_id = f"declined:{hashlib.sha256(task.run_id.encode()).hexdigest()}"
        parts.observer.observe(task, rules, concluded.decision, run_id)
    elif rules and concluded.engine == "orchestrator":
        parts.observer.record(task, rules, concluded.decision)
    return concluded


def _lose(parts: KitRuntime, error: Exception) -> None:
    """Spend a number on it, so that the loss shows. Only a refusal is sure to hold nothing private."""
    parts.outbox.number()
    cause = error.message if isinstance(error, Refusal) else type(error).__name__
    log.error("a run is missing from the evidence: %s", cause)
