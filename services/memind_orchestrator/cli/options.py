"""What the verbs share: their options, their client, and how a failure reaches the person."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from memind_orchestrator.cli.output import printable
from memind_schemas.errors import Refusal, SetupError
from memind_schemas.pages import MAX_PAGE_SIZE

if TYPE_CHECKING:
    from memind_schemas.roles import Role

Verb = Callable[..., Any]

_PATIENCE_SECONDS = 6.0
"""Enough for a standby to take over, and no more: a person is waiting."""

data_dir_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="The local stack's directory.  [default: ~/.local/share/memind-orchestrator]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def paging_options(verb: Verb) -> Verb:
    limit = click.option("--limit", type=click.IntRange(1, MAX_PAGE_SIZE), default=50, show_default=True)
    after = click.option(
        "--after", type=click.IntRange(0), help="The cursor that the page before ended with."
    )
    return limit(after(verb))


class Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            raise click.ClickException(printable(str(refusal))) from None
        except SetupError as error:
            raise click.ClickException(str(error)) from None


def with_client(role: Role = "service") -> Callable[[Callable[..., Awaitable[None]]], Verb]:
    """Make a verb of a coroutine whose first argument is a client in that role."""

    def decorate(verb: Callable[..., Awaitable[None]]) -> Verb:
        @data_dir_option
        @functools.wraps(verb)
        def run(data_dir: Path | None, **arguments: Any) -> None:
            import asyncio

            from memind_orchestrator.cli.session import SparingClient

            async def call() -> None:
                async with SparingClient.from_env(
                    role, data_dir=data_dir, timeout=_PATIENCE_SECONDS
                ) as client:
                    await verb(client, **arguments)

            asyncio.run(call())

        return run

    return decorate
