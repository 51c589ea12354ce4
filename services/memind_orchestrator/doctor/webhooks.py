"""Checks that the receivers of webhooks accept their messages."""

from collections.abc import AsyncIterator
from pathlib import Path

from memind_orchestrator.client import Client
from memind_orchestrator.doctor.findings import TIMEOUT_SECONDS, Finding
from memind_schemas.errors import Refusal, SetupError


async def check_webhooks(data_dir: Path | None) -> AsyncIterator[Finding]:
    try:
        async with Client.from_env(data_dir=data_dir, timeout=TIMEOUT_SECONDS) as client:
            listed = await client.list_webhooks()
    except (Refusal, SetupError) as error:
        yield Finding("webhooks", "skipped", str(error))
        return
    for each in listed.webhooks:
        check, counts = f"webhook:{each.name}", f"{each.delivered} delivered, {each.pending} pending"
        if each.last_error:
            remedy = f"repair the receiver, or run `memind-orchestrator webhooks remove {each.name}`"
            yield Finding(check, "warning", f"is failing: {each.last_error}; {counts}", remedy)
        else:
            yield Finding(check, "ok", counts)
