"""What people set in the environment, or in the `env` file of a data directory."""

import os
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from msgspec import UNSET
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from memind_orchestrator.thresholds import ReadinessSettings
from memind_schemas.errors import SetupError
from memind_schemas.roles import ROLES, Role
from memind_schemas.routing import GatesConfigured, Users

PREFIX = "MEMIND_ORCHESTRATOR_"
SHORTEST_TOKEN = 16


def _fit_for_a_header(token: SecretStr) -> SecretStr:
    if not all("!" <= character <= "~" for character in token.get_secret_value()):
        raise ValueError("must be printable ASCII without spaces")
    return token


def _url(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        if url.partition("://")[0].lower() not in schemes:
            raise ValueError(f"must start with {schemes[0]}://")
        return url.rstrip("/")

    return AfterValidator(check)


def _split(listed: Any) -> Any:
    return sorted({name.strip() for name in listed.split(",")} - {""}) if isinstance(listed, str) else listed


_CLOSED = GatesConfigured()

CommaList = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
Token = Annotated[SecretStr, AfterValidator(_fit_for_a_header)]
HttpUrl = Annotated[str, _url("http", "https")]
NatsUrl = Annotated[str, _url("nats", "tls")]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_ignore_empty=True,
        env_file_encoding="utf-8-sig",
        extra="ignore",
        frozen=True,
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _strip(cls, value: Any) -> Any:
        return value.strip() if isinstance(value, str) else value


class ClientSettings(Settings):
    url: HttpUrl | None = None
    nats_url: NatsUrl | None = None
    service_token: Token | None = None
    worker_token: Token | None = None
    agent_token: Token | None = None
    admin_token: Token | None = None

    def token(self, role: Role) -> str | None:
        token: SecretStr | None = getattr(self, f"{role}_token")
        return token.get_secret_value() if token else None


class PersonSettings(Settings):
    token: Token | None = None


class Tokens(Settings):
    """Every role's token, and the one that the services use among themselves."""

    service_token: Token
    worker_token: Token
    agent_token: Token
    admin_token: Token
    internal_token: Token

    def of(self, user: str) -> str:
        token: SecretStr = getattr(self, f"{user}_token")
        return token.get_secret_value()

    @model_validator(mode="after")
    def _distinct_and_long(self) -> Self:
        names = {user: f"{PREFIX}{user.upper()}_TOKEN" for user in (*ROLES, "internal")}
        for one, other in combinations(names, 2):
            if self.of(one) == self.of(other):
                raise ValueError(f"{names[one]} and {names[other]} are equal; give each role its own token")
        for user, name in names.items():
            if len(self.of(user)) < SHORTEST_TOKEN:
                raise ValueError(f"{name} is too easy to guess; use at least {SHORTEST_TOKEN} characters")
        return self


class DatabaseSettings(Settings):
    database_url: Annotated[str, _url("postgresql", "postgres"), Field(repr=False)]
    statement_cache_size: int = Field(100, ge=0)


class ServerSettings(DatabaseSettings):
    nats_url: NatsUrl
    internal_token: Token


class EngineSettings(ServerSettings):
    max_backlog: int = Field(4096, ge=1)
    kill_switch: bool = False
    execution_enabled: bool = False
    executors: Annotated[CommaList, AfterValidator(lambda names: tuple(map(str.lower, names)))] = ()
    allowed_tenants: CommaList = ()
    allowed_users: CommaList = Field((), repr=False)
    allowed_workspaces: CommaList = ()
    max_active_jobs: int = Field(_CLOSED.max_active_jobs, ge=0)
    max_active_jobs_per_subject: int = Field(_CLOSED.max_active_jobs_per_subject, ge=0)
    max_jobs_per_minute: int = Field(_CLOSED.max_jobs_per_minute, ge=0)
    lease_ms: int = Field(_CLOSED.lease_ms, ge=100, le=3_600_000)
    worker_timeout_ms: int = Field(_CLOSED.worker_timeout_ms, ge=100, le=3_600_000)
    retention_days: float = Field(0, ge=0, le=36_500)

    def gates(self) -> GatesConfigured:
        public = self.model_dump(include=set(GatesConfigured.__struct_fields__))
        return GatesConfigured(**public, private=Users(self.allowed_users) if self.allowed_users else UNSET)


class ProjectorSettings(ServerSettings, ReadinessSettings):
    stream_max_age_hours: float = Field(24, gt=0, le=24 * 3650)
    stream_max_messages: int = Field(1_000_000, ge=1)


class ApiSettings(ServerSettings, Tokens, ReadinessSettings):
    http_host: str = "127.0.0.1"
    http_port: int = Field(7420, ge=1, le=65535)
    read_wait_ms: int = Field(5000, ge=1)


SettingsT = TypeVar("SettingsT", bound=Settings)


def default_data_dir() -> Path:
    chosen = from_environment().get(f"{PREFIX}DATA_DIR")
    home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return (Path(chosen) if chosen else Path(home, "memind-orchestrator")).expanduser()


def load(kind: type[SettingsT], data_dir: Path | None = None) -> SettingsT:
    """The environment's settings, over those of the local stack.

    Once the environment names a deployment, the default data directory is left out, so that the
    local stack's tokens are never sent somewhere else.
    """
    if data_dir is None and not from_environment().keys() & {
        f"{PREFIX}{name}" for name in ("URL", "NATS_URL", "DATABASE_URL")
    }:
        data_dir = default_data_dir()
    try:
        return kind(_env_file=data_dir and data_dir / "env")
    except ValidationError as error:
        raise SetupError("; ".join(map(_explain, error.errors()))) from None


def from_environment() -> dict[str, str]:
    """Names in any letter case count, and an empty value is no value."""
    return {name.upper(): value.strip() for name, value in os.environ.items() if value.strip()}


def _explain(problem: Any) -> str:
    cause = "is not set" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
    return f"{PREFIX}{problem['loc'][0].upper()}: {cause}" if problem["loc"] else cause
