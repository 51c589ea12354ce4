"""`PortalKit`, the kit's public interface."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from memind_domain import routing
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
from memind_schemas.runs import Decision, RunResult, Settlement
from memind_schemas.validation import Check

_NOT_WIRED = routing.dry_run_decision(routing.Selection(False, "not_wired"))
_INVALID_TASK = routing.dry_run_decision(routing.Selection(False, "invalid_task"))
_NOT_RUNNING = f"the kit is not running; enter it with {SETTING_PREFIX}SHADOW_OBSERVATION_ENABLED=1"


class PortalKit:
    """Observes, validates and hands over a Portal's runs. Enter it once, for the life of the process.

    `observe` and `finished` may be called from any thread. Await the coroutines on the event loop that
    entered the kit.
    """

    def __init__(
        self, *, url: str | None = None, nats_url: str | None = None, data_dir: Path | None = None
    ) -> None:
        """Reads the environment, and raises `SetupError` if it is wrong or an address is not allowed."""
        self._settings: PortalSettings | None = None
        self._runtime: KitRuntime | None = None
        if load(WiringGate, data_dir).shadow_observation_enabled:
            settings = load(PortalSettings, data_dir)
            url, nats_url = origins.choose(settings, url, nats_url)
            self._settings = settings.model_copy(update={"url": url, "nats_url": nats_url})

    async def __aenter__(self) -> Self:
        if self._settings:
            self._runtime = KitRuntime(self._settings)
            await self._runtime.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._runtime:
            try:
                await self._runtime.stop()
            finally:
                self._runtime = None

    @property
    def routing_version(self) -> int | None:
        """The routing version that decisions use, or None until routing has been read."""
        cached = self._runtime and self._runtime.routing_cache.current
        return cached.version if cached else None

    def observe(self, task: Task) -> Decision:
        """Shadow a run that Native executes. It never waits and never raises."""
        if not (runtime := self._running()):
            return _NOT_WIRED
        try:
            task.check()
            cached = runtime.routing_cache.current
            decision = decide(task, cached)
            runtime.observer.observe(task, cached, decision)
        except Exception as error:
            _record_loss(runtime, error)
            return _INVALID_TASK
        return decision

    def finished(self, task: Task, status: NativeStatus) -> None:
        """Report how Native's run ended. It never waits and never raises."""
        if runtime := self._running():
            try:
                task.check()
                runtime.observer.finished(task, runtime.routing_cache.current, status)
            except Exception as error:
                _record_loss(runtime, error)

    async def validate_page_data(
        self, task: Task, checks: Sequence[Check], *, page_count: int = 0, publication_count: int = 0
    ) -> Clearance:
        """Report the results of Portal's checks. It waits for the verdict only if the gate is enforced."""
        if runtime := self._running():
            return await runtime.gate.clear(
                task, runtime.routing_cache.current, checks, page_count, publication_count
            )
        enforced = self._settings and self._settings.page_data_validation_gate_enabled
        return Clearance("unavailable") if enforced else NOT_ENFORCED

    async def hand_off(self, task: Task, work: Work) -> Handoff:
        """Offer a task to the orchestrator. Call it once for each task, in place of `observe`.

        Returns when the orchestrator's run has ended. The answer is `native` if the task was not offered, or
        the run was declined, or it failed without any effect. Raises `HandoffInDoubt` if it cannot tell.
        """
        runtime = self._runtime
        if runtime and runtime.settings.handoff_enabled:
            cached = runtime.routing_cache.current
            if cached and _is_offered(task, cached):
                settled = await handoff.offer(
                    runtime.handoff_client, task, work, cached.version, runtime.secret
                )
                return _conclude(runtime, task, settled)
        return Handoff(self.observe(task), None)

    async def settle(self, task: Task) -> Handoff:
        """Get the result of a `hand_off` that was in doubt, was cancelled, or died with its process.

        It asks the orchestrator even if routing no longer selects the task, because the task may have been
        handed over before routing changed.
        """
        if not (runtime := self._runtime):
            raise HandoffInDoubt(_NOT_RUNNING)
        task.check()
        return _conclude(runtime, task, await handoff.settle(runtime.handoff_client, task, withdraw=True))

    async def result(self, task: Task) -> RunResult:
        """Get the summary, changed files, checks and usage of a task that was handed over.

        Raises `Refusal` if the orchestrator has no such run, or cannot be asked.
        """
        if not (runtime := self._runtime):
            raise Refusal("unavailable", _NOT_RUNNING)
        task.check()
        return await runtime.handoff_client.get_result(task.run_id)

    def _running(self) -> KitRuntime | None:
        runtime = self._runtime
        if self._settings and not runtime:
            log.error("a run is missing from the evidence: the kit was used outside its `async with`")
        return runtime


def _is_offered(task: Task, cached: CachedRouting) -> bool:
    try:
        task.check()
    except Refusal:
        return False
    return routing.allows_handoff(cached.config) and decide(task, cached).candidate_engine == "orchestrator"


def _conclude(runtime: KitRuntime, task: Task, settled: Settlement) -> Handoff:
    assert settled.decision
    if settled.observe_as:
        runtime.observer.observe(task, runtime.routing_cache.current, settled.decision, settled.observe_as)
    return Handoff(settled.decision, settled.run, settled.cause)


def _record_loss(runtime: KitRuntime, error: Exception) -> None:
    """Skip a serial number, so that readiness sees a gap."""
    runtime.outbox.next_serial()
    # Only a refusal's message is known to hold nothing private.
    cause = error.message if isinstance(error, Refusal) else type(error).__name__
    log.error("a run is missing from the evidence: %s", cause)
