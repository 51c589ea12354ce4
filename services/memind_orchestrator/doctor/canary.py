"""Checks the canary's verdict, and whether the guard has closed handoff to an executor."""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from memind_orchestrator.client import Client
from memind_orchestrator.doctor.findings import TIMEOUT_SECONDS, Finding
from memind_schemas.canary import CanaryVerdict
from memind_schemas.errors import SETTING_PREFIX, Refusal, SetupError


async def check_canary(data_dir: Path | None) -> AsyncIterator[Finding]:
    try:
        async with Client.from_env(data_dir=data_dir, timeout=TIMEOUT_SECONDS) as client:
            # A projector that lags has a finding of its own.
            verdict = await client.canary_verdict(consistency="eventual")
    except (Refusal, SetupError) as error:
        yield Finding("canary", "skipped", str(error))
        return
    for finding in _findings(verdict):
        yield finding


def _findings(verdict: CanaryVerdict) -> Iterator[Finding]:
    if verdict.verdict != "worse":
        yield Finding("canary", "ok", f"{verdict.verdict}: {verdict.explanation}")
    for each in verdict.executors:
        if each.guard.tripped_at:
            detail = f"the guard has closed handoff to {each.executor}: {each.explanation}"
            remedy = (
                f"find the cause, then run `memind-orchestrator canary reopen {each.executor} --reason TEXT`"
            )
            yield Finding("canary", "warning", detail, remedy)
        elif each.verdict == "worse":
            detail = f"{each.executor} is worse than Native, and is still handed work: {each.explanation}"
            remedy = f"run `memind-orchestrator stop`, and check the engine's {SETTING_PREFIX}GUARD_ENABLED"
            yield Finding("canary", "warning", detail, remedy)
