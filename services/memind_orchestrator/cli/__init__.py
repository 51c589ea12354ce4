"""The `memind-orchestrator` command. A verb's module is imported only when that verb is used."""

import atexit
import gc
import pkgutil
from typing import Any

import click

from memind_orchestrator.cli.output import printable
from memind_schemas.errors import Refusal, SetupError

VERBS = {
    "api": ("servers.api:api", "Run the HTTP api."),
    "audit": ("audit:audit", "Export, verify and replay the log."),
    "backup": ("backups:backup", "Copy the database to a file, while the service runs."),
    "broker-config": (
        "servers.broker_config:broker_config",
        "Print the configuration for your own NATS server.",
    ),
    "canary": ("canary:canary", "Judge handoffs against Native, and reopen the guard."),
    "catalogue": ("catalogue:catalogue", "Manage the tools and templates that plans may use."),
    "doctor": ("doctor:doctor", "Find what is wrong with a deployment, and say how to fix it."),
    "doubts": ("doubts:doubts", "List and resolve the runs in doubt after a restore."),
    "engine": ("servers.engine:engine", "Run the engine."),
    "gates": ("gates:gates", "Show and change the allowlists and limits, without a restart."),
    "ingest": ("ingest:ingest", "Record Portal's events from a JSON Lines file."),
    "jobs": ("jobs:jobs", "List, show and watch executor jobs."),
    "mcp": ("servers.mcp:mcp", "Serve the tools that an agent writes plans with, over MCP."),
    "plans": ("plans:plans", "Write, review and run plans."),
    "projections": ("projections:projections", "Inspect and rebuild the read models."),
    "projector": ("servers.projector:projector", "Run the projector of one read model."),
    "readiness": ("readiness:readiness", "Say whether the evidence supports a canary."),
    "restore": ("backups:restore", "Restore a backup into the local stack."),
    "rollout": ("rollout:rollout", "Widen the canary step by step, while it is no worse than Native."),
    "routing": ("routing:routing", "Show and change which runs are observed or handed off."),
    "runs": ("runs:runs", "Start, list, show and watch runs."),
    "shadow": ("shadow:shadow", "Show the evidence from Portal."),
    "stop": ("routing:stop", "Emergency stop: return every run that has not started to Native."),
    "tokens": ("tokens:tokens", "Issue, list and revoke personal tokens."),
    "up": ("servers.up:up", "Run PostgreSQL, NATS and every service on this machine."),
    "users": ("users:users", "Export or erase what is stored about one of Portal's users."),
    "webhooks": ("webhooks:webhooks", "Add, list and remove the addresses that are told about events."),
    "worker": ("servers.worker:worker", "Run a worker."),
    "workers": ("workers:workers", "Show the workers, and release a held workspace."),
}
"""For each verb: where it is defined in this package, as `module:name`, and its line in `--help`."""


def load_verb(name: str) -> click.Command:
    command: click.Command = pkgutil.resolve_name(f"{__name__}.{VERBS[name][0]}")
    return command


class LazyGroup(click.Group):
    """Lists the verbs from placeholders, and imports the real command only when one is invoked."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name, (_, summary) in VERBS.items():
            self.add_command(click.Command(name, short_help=summary))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, load_verb(name) if name else None, rest

    def invoke(self, ctx: click.Context) -> Any:
        """Run the verb, and report an expected failure as a message instead of a traceback."""
        # Imports and batches create many objects but little garbage, so frequent collections only cost time.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            raise click.ClickException(printable(str(refusal))) from None
        except SetupError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="memind-orchestrator")
def main() -> None:
    """Hand AI-agent work to Goose, Aider and OpenHands in steps: shadow, readiness, canary.

    Commands talk to the deployment that MEMIND_ORCHESTRATOR_URL names, or else to the one that `up` runs.
    """
