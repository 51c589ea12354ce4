"""Gives a verb a client for the deployment, and prompts the user while the verb has one."""

import asyncio
import functools
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import click

from memind_orchestrator.cli.options import Verb, data_dir_option
from memind_orchestrator.client import Client
from memind_schemas.roles import Role

_TIMEOUT_SECONDS = 6.0
"""Long enough for a standby engine to take over, and no longer, because a person is waiting."""


def with_client(
    role: Role | Callable[[dict[str, Any]], Role] = "service",
) -> Callable[[Callable[..., Awaitable[None]]], Verb]:
    """Turn a coroutine function into a click callback. Its first argument is a client with `role`.

    If the role depends on the verb's arguments, give a function of them.
    """

    def decorate(verb: Callable[..., Awaitable[None]]) -> Verb:
        @data_dir_option
        @functools.wraps(verb)
        def run(data_dir: Path | None, **arguments: Any) -> None:
            async def call() -> None:
                needed = role(arguments) if callable(role) else role
                async with Client.from_env(needed, data_dir=data_dir, timeout=_TIMEOUT_SECONDS) as client:
                    await verb(client, **arguments)

            asyncio.run(call())

        return run

    return decorate


async def confirm(client: Client, question: str, *, err: bool = False) -> None:
    """Ask a yes-or-no question, and abort the verb unless the answer is yes."""
    await client.close()  # the answer may take longer than an idle connection stays open
    signal.signal(signal.SIGINT, signal.default_int_handler)  # asyncio's handler ignores the prompt
    click.confirm(question, abort=True, err=err)
