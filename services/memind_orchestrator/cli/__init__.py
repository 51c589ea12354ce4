"""The `memind-orchestrator` command. Each verb imports what it needs when it runs, so `--help` is quick."""

import atexit
import gc

import click

from memind_orchestrator.cli import (
    audit,
    backups,
    catalogue,
    doctor,
    ingest,
    jobs,
    plans,
    projections,
    readiness,
    routing,
    runs,
    servers,
    shadow,
    tokens,
    workers,
)
from memind_orchestrator.cli.options import Group


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="memind-orchestrator")
def main() -> None:
    """Hand AI-agent work to Goose, Aider and OpenHands in steps: shadow, readiness, canary.

    Commands talk to the deployment that MEMIND_ORCHESTRATOR_URL names, or else to the one that `up` runs.
    """
    # Modules live until the end, and batches are thousands of objects, so searching for garbage is time lost.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


for command in (
    audit.audit,
    backups.backup,
    backups.restore,
    catalogue.catalogue,
    catalogue.mcp,
    doctor.doctor,
    ingest.ingest,
    jobs.jobs,
    tokens.tokens,
    plans.plans,
    projections.projections,
    readiness.readiness,
    routing.routing,
    routing.stop,
    runs.runs,
    servers.api,
    servers.broker_config,
    servers.engine,
    servers.projector,
    servers.up,
    shadow.shadow,
    workers.worker,
    workers.workers,
):
    main.add_command(command)
