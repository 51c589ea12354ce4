"""The options that several verbs share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from memind_schemas.pages import MAX_PAGE_SIZE

Verb = Callable[..., Any]


data_dir_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="The local stack's directory.  [default: ~/.local/share/memind-orchestrator]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
reason_option = click.option("--reason", help="Why, for the history. It is never erased, so name no user.")


config_option = click.option(
    "--config",
    "-c",
    type=click.Path(dir_okay=False, path_type=Path),
    default="worker.toml",
    show_default=True,
    help="The worker's configuration file.",
)


def paging_options(verb: Verb) -> Verb:
    limit = click.option("--limit", type=click.IntRange(1, MAX_PAGE_SIZE), default=50, show_default=True)
    after = click.option(
        "--after", type=click.IntRange(0), help="The cursor that the previous page ended with."
    )
    return limit(after(verb))


class DefaultGroup(click.Group):
    """A group that runs its `default` command when none is named."""

    def __init__(self, default: str, **options: Any) -> None:
        super().__init__(**options)
        self._default = default

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = [self._default, *args]
        return super().parse_args(ctx, args)
