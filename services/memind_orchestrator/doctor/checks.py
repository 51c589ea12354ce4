"""Runs every examination that the settings allow, side by side."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from memind_orchestrator.doctor import api, broker, database, execution
from memind_orchestrator.doctor.configuration import DoctorSettings, check_settings, check_tokens
from memind_orchestrator.doctor.findings import Finding
from memind_orchestrator.settings import load
from memind_schemas.errors import SETTING_PREFIX, SetupError


async def run_checks(data_dir: Path | None) -> list[Finding]:
    try:
        findings = check_settings(data_dir)
    except SetupError as error:
        return [Finding("settings", "failed", str(error), "correct it, and run this again")]
    try:
        held = load(DoctorSettings, data_dir)
    except SetupError:
        return [*findings, Finding("deployment", "skipped", "an address or a token is not valid")]
    if not (held.url or held.nats_url or held.database_url):
        remedy = f"run `memind-orchestrator up`, or set {SETTING_PREFIX}URL, NATS_URL or DATABASE_URL"
        return [*findings, Finding("deployment", "failed", "none is known", remedy)]

    tokens = held.tokens()
    parts = await asyncio.gather(
        _all(database.check_database(held.database_url))
        if held.database_url
        else _without("database", "DATABASE_URL"),
        _all(broker.check_broker(held.nats_url, tokens, held.stream_replicas))
        if held.nats_url
        else _without("broker", "NATS_URL"),
        _all(api.check_api(held.url, tokens)) if held.url else _without("api", "URL"),
        _all(execution.check_execution(data_dir)),
    )
    return [*findings, *check_tokens(tokens), *(finding for part in parts for finding in part)]


async def _all(findings: AsyncIterator[Finding]) -> list[Finding]:
    return [finding async for finding in findings]


async def _without(check: str, setting: str) -> list[Finding]:
    return [Finding(check, "skipped", f"needs {SETTING_PREFIX}{setting}")]
