"""Loads settings from the environment and from the local stack's `env` file."""

import os
from pathlib import Path
from typing import Any, TypeVar

from pydantic import (
    ValidationError,
)

from memind_orchestrator.settings.classes import Settings
from memind_schemas.errors import SETTING_PREFIX, SetupError

SettingsT = TypeVar("SettingsT", bound=Settings)


def default_data_dir() -> Path:
    chosen = from_environment().get(f"{SETTING_PREFIX}DATA_DIR")
    home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return (Path(chosen) if chosen else Path(home, "memind-orchestrator")).expanduser()


def env_file(data_dir: Path | None) -> Path | None:
    """The local stack's `env` file, or None if it must not be read.

    If the environment names a deployment, the default data directory is ignored, so that the local stack's tokens
    are never sent to another deployment.
    """
    if data_dir is None and from_environment().keys() & {
        f"{SETTING_PREFIX}{name}" for name in ("URL", "NATS_URL", "DATABASE_URL")
    }:
        return None
    return (data_dir or default_data_dir()) / "env"


def load(kind: type[SettingsT], data_dir: Path | None = None) -> SettingsT:
    """Load settings from the environment, with the local stack's `env` file as the fallback."""
    return load_file(kind, env_file(data_dir))


def load_file(kind: type[SettingsT], file: Path | None) -> SettingsT:
    try:
        return kind(_env_file=file)
    except ValidationError as error:
        raise SetupError("; ".join(map(describe_error, error.errors()))) from None
    except UnicodeDecodeError:
        raise SetupError(f"{file} cannot be read; save it as UTF-8") from None
    except OSError as error:
        raise SetupError(f"{file} cannot be read: {error.strerror}") from None


def from_environment() -> dict[str, str]:
    """The environment, with names in upper case and without the variables that are empty."""
    return {name.upper(): value.strip() for name, value in os.environ.items() if value.strip()}


def describe_error(problem: Any) -> str:
    """Describe one pydantic error, naming the environment variable."""
    cause = "is not set" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
    return f"{SETTING_PREFIX}{problem['loc'][0].upper()}: {cause}" if problem["loc"] else cause
