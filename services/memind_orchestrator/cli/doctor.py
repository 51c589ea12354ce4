"""`doctor`."""

import asyncio
from pathlib import Path

import click

from memind_orchestrator.cli import output
from memind_orchestrator.cli.options import data_dir_option, json_option
from memind_orchestrator.doctor.checks import run_checks
from memind_orchestrator.doctor.findings import Diagnosis

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command()
@click.option("--strict", is_flag=True, help="Exit with 1 after a warning too.")
@json_option
@data_dir_option
def doctor(strict: bool, as_json: bool, data_dir: Path | None) -> None:
    """Find what is wrong with a deployment, and say how to fix it.

    It checks everything that its addresses and tokens can reach, changes nothing, and exits with 1 if a check
    fails.
    """
    findings = asyncio.run(run_checks(data_dir))
    healthy = not any(each.status == "failed" or (strict and each.status == "warning") for each in findings)
    if as_json:
        output.json(Diagnosis(healthy, findings))
    else:
        width = max(len(each.check) for each in findings)
        for each in findings:
            status = click.style(f"{each.status:7}", fg=_COLOURS.get(each.status))
            click.echo(f"{status}  {output.printable(f'{each.check:{width}}  {each.detail}')}")
            if each.remedy:
                click.echo(f"{'':{width + 9}}  to fix: {output.printable(each.remedy)}")
    if not healthy:
        raise SystemExit(1)
