"""Runs, concurrently, every check for which the settings give an address and credentials."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from memind_orchestrator.doctor import api, broker, canary, database, execution, webhooks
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
        settings = load(DoctorSettings, data_dir)
    except SetupError:
        return [*findings, Finding("deployment", "skipped", "an address or a token is not valid")]
    if not (settings.url or settings.nats_url or settings.database_url):
        remedy = f"run `memind-orchestrator up`, or set {SETTING_PREFIX}URL, NATS_URL or DATABASE_URL"
        return [*findings, Finding("deployment", "failed", "no address is configured", remedy)]

    tokens = settings.held()
    parts = await asyncio.gather(
        _collect(database.check_database(database_settings))
        if (database_settings := settings.database())
        else _skipped("database", "DATABASE_URL"),
        _collect(broker.check_broker(settings.nats_url, tokens, settings.stream_replicas))
        if settings.nats_url
        else _skipped("broker", "NATS_URL"),
        _collect(api.check_api(settings.url, tokens)) if settings.url else _skipped("api", "URL"),
        _collect(execution.check_execution(data_dir)),
        _collect(webhooks.check_webhooks(data_dir)),
        _collect(canary.check_canary(data_dir)),
    )
    return [*findings, *check_tokens(tokens), *(finding for part in parts for finding in part)]


async def _collect(findings: AsyncIterator[Finding]) -> list[Finding]:
    return [finding async for finding in findings]


async def _skipped(check: str, setting: str) -> list[Finding]:
    return [Finding(check, "skipped", f"needs {SETTING_PREFIX}{setting}")]
