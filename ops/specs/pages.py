"""The reference pages of the settings and the command line."""

import re
from collections.abc import Iterator

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from memind_orchestrator.cli import load_verb, main
from memind_orchestrator.known_settings import SETTINGS_CLASSES
from memind_schemas.errors import SETTING_PREFIX
from ops.specs import docstrings

_NOTICE = "<!-- Written by ops/generate. -->"

_SETTINGS = f"""\
# Settings

{_NOTICE}

Each is an environment variable with the prefix `{SETTING_PREFIX}`. Letter case and surrounding spaces do not matter,
an empty value is no value, and a list has commas between its items. A process reads its settings once, as it starts.

The local stack's `env` file supplies what the environment does not. It is in the folder that `--data-dir` or `DATA_DIR`
names, by default `~/.local/share/memind-orchestrator`. Once the environment sets `URL`, `NATS_URL` or `DATABASE_URL`,
that file is read only if `--data-dir` asks for it. `memind-orchestrator doctor` names invalid and misspelt settings.
A worker has [a file of its own](workers.md).
"""

# Classes with one heading share a table. A class that is not listed gets a table under its own name.
_HEADINGS = {
    "ClientSettings": "Callers: the client, the CLI and workers",
    "PersonSettings": "Callers: the client, the CLI and workers",
    "NatsTlsSettings": "TLS to NATS, for any process",
    "Tokens": "The api and `broker-config`",
    "NextTokens": "The api and `broker-config`",
    "DatabaseSettings": "Every service",
    "ServerSettings": "Every service",
    "EngineSettings": "The engine",
    "ProjectorSettings": "Projectors",
    "ReadinessSettings": "[Readiness](readiness.md): give the api and the projectors the same",
    "ApiSettings": "The api",
    "WiringGate": "[The Portal kit](portal.md#settings)",
    "PortalSettings": "[The Portal kit](portal.md#settings)",
}
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def settings() -> str:
    ancestors = (each for kind in SETTINGS_CLASSES for each in kind.__mro__ if issubclass(each, BaseModel))
    kinds = [kind for kind in dict.fromkeys(ancestors) if kind.__module__.startswith("memind_")]
    meanings = {name: text for kind in reversed(kinds) for name, text in docstrings.of_fields(kind).items()}
    tables = {heading: [] for heading in _HEADINGS.values()}
    for kind in kinds:
        heading = _HEADINGS.get(kind.__name__, kind.__name__)
        explained_in = "".join(f"See {link}." for link in re.findall(r"\[.+\]\(.+\)", heading))
        texts = meanings | docstrings.of_fields(kind)
        for name in vars(kind).get("__annotations__", ()):
            field = kind.model_fields[name]
            cells = f"`{name.upper()}`", _default(field), _bounds(field), texts.get(name, explained_in)
            tables.setdefault(heading, []).append(f"| {' | '.join(cells)} |")
    head = "| Setting | Default | Range | Meaning |\n|---|---|---|---|"
    sections = ("\n".join([f"## {heading}\n", head, *rows, ""]) for heading, rows in tables.items() if rows)
    return "\n".join([_SETTINGS, *sections])


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default_factory:
        return "by machine"
    return "none" if field.default in (None, ()) else f"`{str(field.default).lower()}`"


def _bounds(field: FieldInfo) -> str:
    return ", ".join(
        f"{sign} {getattr(rule, name)}"
        for rule in field.metadata
        for name, sign in _BOUNDS.items()
        if getattr(rule, name, None) is not None
    )


def cli() -> str:
    root = click.Context(main, info_name="memind-orchestrator", terminal_width=110, **main.context_settings)
    return "\n".join([f"# Command line\n\n{_NOTICE}\n", *_help(root)])


def _help(context: click.Context) -> Iterator[str]:
    if context.parent:
        verb = context.command_path.split()[1:]
        yield f"#{'#' * len(verb)} {' '.join(verb)}\n"
    yield f"```text\n{context.get_help()}\n```\n"
    for name, command in sorted(getattr(context.command, "commands", {}).items()):
        if not command.hidden:
            yield from _help(click.Context(command if context.parent else load_verb(name), context, name))
