"""Reads and checks the worker's TOML file."""

import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError
from pydantic_core import ErrorDetails

from memind_orchestrator.worker.adapters.registry import adapter_class
from memind_orchestrator.worker.settings import AdapterSettings, ExistingPath, Table, fold_keys
from memind_orchestrator.worker.steps.settings import PlanSettings
from memind_orchestrator.worker.workspaces import check_workspace, data_directories
from memind_schemas.errors import SetupError

Confinement = Literal["bubblewrap", "container"]


class WorkerFile(Table):
    id: str | None = Field(default=None, pattern=r"^[\w.:@-]{1,128}$")
    concurrency: int = Field(default=1, ge=1, le=1024, strict=True)
    root: ExistingPath
    confinement: Confinement = "bubblewrap"
    workspaces: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")], Path] = Field(
        min_length=1, max_length=4096
    )
    adapters: Annotated[dict[str, dict[str, Any]], AfterValidator(fold_keys)] = Field(default_factory=dict)
    plans: PlanSettings | None = None


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    file: Path
    id: str | None
    concurrency: int
    confinement: Confinement
    workspaces: Mapping[str, Path]
    """Aliases as written, and their directories with every link resolved."""
    adapters: Mapping[str, AdapterSettings]
    """The enabled ones only."""
    plans: PlanSettings | None
    data_directories: tuple[Path, ...]


def load_config(file: Path, data_dir: Path | None = None) -> WorkerConfig:
    """Raises SetupError. `data_dir` is a data directory to keep from agents, beside the usual ones."""
    file = file.expanduser().absolute()
    try:
        top = WorkerFile.model_validate(_read(file), context={"folder": file.parent})
    except ValidationError as error:
        raise _explain(file, error.errors()) from None
    private = (*data_directories(), *([data_dir.resolve()] if data_dir else []))
    tool_files = [path.resolve() for path in top.plans.tool_files] if top.plans else []
    workspaces = _workspaces(file, top, (*private, *tool_files, file.resolve()))
    tables = {name: _adapter(file, name, table) for name, table in top.adapters.items()}
    adapters = {name: settings for name, settings in tables.items() if settings and settings.enabled}
    if not adapters and top.plans is None:
        raise SetupError(
            f"{file}: adapters: none is enabled; set enabled = true in an [adapters.NAME] table, or add [plans]"
        )
    return WorkerConfig(
        file=file,
        id=top.id,
        concurrency=top.concurrency,
        confinement=top.confinement,
        workspaces=workspaces,
        adapters=adapters,
        plans=top.plans,
        data_directories=private,
    )


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SetupError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{file}: not UTF-8; save it in that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{file}: not valid TOML: {error}") from None


def _workspaces(file: Path, top: WorkerFile, private: Sequence[Path]) -> dict[str, Path]:
    root, temporary = top.root.resolve(), Path(tempfile.gettempdir()).resolve()
    checked: dict[str, Path] = {}
    spelt: dict[str, str] = {}
    for alias, path in top.workspaces.items():
        try:
            checked[alias] = real = check_workspace(root / path.expanduser(), root, private)
            if temporary.is_relative_to(real):
                raise ValueError(f"{real} holds the temporary files of every job; set TMPDIR elsewhere")
            if spelt.setdefault(alias.lower(), alias) != alias:
                raise ValueError(f'"{alias}" is given twice, in different letter case')
        except (ValueError, RuntimeError, OSError) as error:
            raise SetupError(f"{file}: workspaces.{alias}: {error}") from None
    # Aliases that overlapped would let two jobs into one directory at a time. Sorted, they are neighbours.
    for outer, inner in pairwise(sorted(checked, key=lambda alias: checked[alias].parts)):
        if checked[inner].is_relative_to(checked[outer]):
            raise SetupError(f"{file}: workspaces.{inner}: {checked[inner]} overlaps the workspace {outer}")
    return checked


def _adapter(file: Path, name: str, table: dict[str, Any]) -> AdapterSettings | None:
    try:
        return adapter_class(name).Settings.model_validate(table, context={"folder": file.parent})
    except ValidationError as error:
        problems = error.errors()
        if not any(key.lower() == "enabled" and value is not False for key, value in table.items()):
            # An adapter that is off needs neither its program nor its key, but `enable = true` must not pass.
            problems = [problem for problem in problems if problem["type"] == "extra_forbidden"]
        if problems:
            raise _explain(file, problems, "adapters", name) from None
        return None
    except SetupError as error:
        raise SetupError(f"{file}: adapters.{name}: {error}") from None


def _explain(file: Path, problems: list[ErrorDetails], *table: str) -> SetupError:
    plainer = {"extra_forbidden": "unknown key", "missing": "is required"}
    lines = []
    for problem in problems:
        key = ".".join(str(part) for part in (*table, *problem["loc"]) if part != "[key]")
        message = plainer.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        lines.append(": ".join(filter(None, [str(file), key, message])))
    return SetupError("\n".join(lines))
