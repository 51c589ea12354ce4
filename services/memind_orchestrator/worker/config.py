"""Reads and checks the worker's TOML file."""

import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError
from pydantic_core import ErrorDetails

from memind_orchestrator.worker.adapters.registry import adapter_class
from memind_orchestrator.worker.aliases import (
    Workspace,
    check_folder,
    data_directories,
    overlap,
    overlapping_entries,
)
from memind_orchestrator.worker.plan_settings import PlanSettings
from memind_orchestrator.worker.settings import (
    AdapterSettings,
    CheckSettings,
    CopySettings,
    ExistingPath,
    WorkspaceRules,
    WorkspaceSettings,
    fold_keys,
)
from memind_schemas.errors import SetupError

Confinement = Literal["bubblewrap", "container"]
AliasOrPattern = Annotated[
    str, Field(min_length=1, max_length=128, pattern=r"^[A-Za-z0-9_.:-]*\*?[A-Za-z0-9_.:-]*$")
]


class WorkerFile(WorkspaceRules):
    id: str | None = Field(default=None, pattern=r"^[\w.:@-]{1,128}$")
    concurrency: int = Field(default=1, ge=1, le=1024, strict=True)
    root: ExistingPath
    confinement: Confinement = "bubblewrap"
    workspaces: dict[AliasOrPattern, WorkspaceSettings] = Field(min_length=1, max_length=4096)
    adapters: Annotated[dict[str, dict[str, Any]], AfterValidator(fold_keys)] = Field(default_factory=dict)
    plans: PlanSettings | None = None
    copies: CopySettings = Field(default_factory=CopySettings)
    checks: CheckSettings = CheckSettings()


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    file: Path
    id: str | None
    concurrency: int
    confinement: Confinement
    workspaces: Mapping[str, Workspace]
    """By alias or pattern, as written."""
    adapters: Mapping[str, AdapterSettings]
    """The enabled ones only."""
    plans: PlanSettings | None
    copies: CopySettings
    checks: CheckSettings
    private_directories: tuple[Path, ...]
    """The orchestrator's data directories, which no agent may reach."""


def load_config(file: Path, data_dir: Path | None = None) -> WorkerConfig:
    """Raises SetupError. `data_dir` is a data directory to keep from agents, beside the usual ones."""
    file = file.expanduser().absolute()
    try:
        top = WorkerFile.model_validate(_read(file), context={"folder": file.parent})
    except ValidationError as error:
        raise _explain(file, error.errors()) from None
    private = (*data_directories(), *([data_dir.resolve()] if data_dir else []))
    tool_files = [path.resolve() for path in top.plans.tool_files] if top.plans else []
    copies = top.copies.model_copy(update={"dir": top.copies.dir.resolve()})
    workspaces = _workspaces(file, top, (*private, *tool_files, file.resolve(), copies.dir))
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
        copies=copies,
        checks=top.checks,
        private_directories=private,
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


def _workspaces(file: Path, top: WorkerFile, off_limits: Sequence[Path]) -> dict[str, Workspace]:
    root, temporary = top.root.resolve(), Path(tempfile.gettempdir()).resolve()
    defaults = top.model_dump(include=set(WorkspaceRules.model_fields))
    checked: dict[str, Workspace] = {}
    spellings: dict[str, str] = {}
    for alias, own in top.workspaces.items():
        try:
            folder = check_folder(alias, root / own.path.expanduser(), root, off_limits)
            if len(temporary.parts) >= len(folder.parts) and overlap(temporary, folder):
                raise ValueError(f"{folder} holds the temporary files of every job; set TMPDIR elsewhere")
            if spellings.setdefault(alias.lower(), alias) != alias:
                raise ValueError(f'"{alias}" is given twice, in different letter case')
        except (ValueError, RuntimeError, OSError) as error:
            raise SetupError(f"{file}: workspaces.{alias}: {error}") from None
        inherited = {key: value for key, value in defaults.items() if key not in own.model_fields_set}
        checked[alias] = Workspace(folder, own.model_copy(update=inherited))
    for one, other in overlapping_entries({alias: each.folder for alias, each in checked.items()}):
        raise SetupError(f"{file}: workspaces.{one}: {checked[one].folder} overlaps the workspace {other}")
    return checked


def _adapter(file: Path, name: str, table: dict[str, Any]) -> AdapterSettings | None:
    try:
        return adapter_class(name).Settings.model_validate(table, context={"folder": file.parent})
    except ValidationError as error:
        problems = error.errors()
        if not any(key.lower() == "enabled" and value is not False for key, value in table.items()):
            # An adapter that is off needs neither its program nor its key, but a misspellings key is refused.
            problems = [problem for problem in problems if problem["type"] == "extra_forbidden"]
        if problems:
            raise _explain(file, problems, "adapters", name) from None
        return None
    except SetupError as error:
        raise SetupError(f"{file}: adapters.{name}: {error}") from None


def _explain(file: Path, problems: list[ErrorDetails], *table: str) -> SetupError:
    plain_words = {"extra_forbidden": "unknown key", "missing": "is required"}
    lines = []
    for problem in problems:
        key = ".".join(str(part) for part in (*table, *problem["loc"]) if part != "[key]")
        message = plain_words.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        lines.append(": ".join(filter(None, [str(file), key, message])))
    return SetupError("\n".join(lines))
