"""The demo's output: headings, remarks, and commands with what they printed."""

import shlex
import textwrap

import click

from ops.harness import Stack


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def say(text: str) -> None:
    click.echo(textwrap.indent(text, "  "))


def show(stack: Stack, *arguments: object, expect: int = 0) -> None:
    click.secho(f"  $ memind-orchestrator {shlex.join(map(str, arguments))}", fg="cyan")
    done = stack.cli(*arguments)
    say((done.stdout + done.stderr).rstrip())
    if done.returncode != expect:
        raise SystemExit(f"the command exited with {done.returncode}, not {expect}")
