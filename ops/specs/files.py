"""The path and expected content of every generated file."""

import json
from pathlib import Path

from memind_projections.registry import PROJECTIONS
from ops.specs import asyncapi, json_schemas, openapi, pages
from ops.specs.definitions import Definitions

ROOT = Path(__file__).parents[2]
SCHEMAS = ROOT / "schemas"

_PROJECTORS_MARKER = "  # ops/generate writes the rest: a projector for each read model.\n"


def generated() -> dict[Path, str]:
    definitions, compose = Definitions(), ROOT / "compose" / "compose.yaml"
    documents = {
        "openapi.json": openapi.document(definitions),
        "asyncapi.json": asyncapi.document(definitions),
        "messages.json": json_schemas.messages(definitions),
        **{f"contracts/{name}.json": each for name, each in json_schemas.contracts(definitions).items()},
    }
    return {
        **{
            SCHEMAS / name: json.dumps(each, indent=1, ensure_ascii=False) + "\n"
            for name, each in documents.items()
        },
        ROOT / "docs" / "settings.md": pages.settings(),
        ROOT / "docs" / "cli.md": pages.cli(),
        compose: _with_projectors(compose.read_text()),
    }


def orphans(files: dict[Path, str]) -> list[Path]:
    return sorted({*SCHEMAS.glob("contracts/*")} - files.keys())


def _with_projectors(compose: str) -> str:
    written, _ = compose.split(_PROJECTORS_MARKER)
    services = (
        f"  projector-{name}: {{ <<: *service, command: [projector, {name}] }}\n" for name in PROJECTIONS
    )
    return "".join([written, _PROJECTORS_MARKER, *services])
