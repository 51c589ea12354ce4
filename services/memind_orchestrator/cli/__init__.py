"""The `memind-orchestrator` command. Each verb imports what it needs when it runs, so `--help` is quick."""

import click

from memind_orchestrator.cli import (
    audit,
    catalogue,
    doctor,
    jobs,
    plans,
    routing,
    runs,
    servers,
    shadow,
    workers,
)
from memind_orchestrator.cli.invocation import Group


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="memind-orchestrator")
def main() -> None:
    """Hand AI-agent work to Goose, Aider and OpenHands in steps: shadow, readiness, canary.

    Commands talk to the deployment that MEMIND_ORCHESTRATOR_URL names, or else to the one that `up` runs.
    """


for command in (
    *servers.COMMANDS,
    doctor.doctor,
    runs.runs,
    jobs.jobs,
    *routing.COMMANDS,
    *shadow.COMMANDS,
    *workers.COMMANDS,
    plans.plans,
    *catalogue.COMMANDS,
    *audit.COMMANDS,
):
    main.add_command(command)
