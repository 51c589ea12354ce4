"""Prints a feed's updates as they arrive."""

from typing import Any

import click

from memind_orchestrator.cli import output
from memind_orchestrator.client import Client, CursorExpired
from memind_schemas.feeds import Feed

current_option = click.option("--current", is_flag=True, help="Begin with the present state of each.")


async def follow(client: Client, feed: Feed[Any], key: str | None, current: bool, as_json: bool) -> None:
    try:
        async with client.subscribe(feed, key, from_current=current or key is not None) as updates:
            click.echo(f"Watching {feed.name}; Ctrl-C stops.", err=True)
            async for update in updates:
                if as_json:
                    output.json(update)
                elif (state := update.state) is None:
                    click.echo(f"{'':20}  {'deleted':9}  {output.cell(update.key)}")
                else:
                    reason = f"  ({state.reason})" if state.reason else ""
                    when, key = output.cell(state.updated_at), output.cell(update.key)
                    click.echo(f"{when}  {state.status:9}  {key}{reason}")
    except CursorExpired as expired:
        raise click.ClickException(f"{expired}; watch again with --current") from None
