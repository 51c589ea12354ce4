"""What people set in the environment, or in the `env` file of a data directory."""

import os
import re
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar
from urllib.parse import parse_qsl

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
from memind_schemas.errors import SETTING_PREFIX, SetupError
from memind_schemas.plan.cells import Cell, Cells, JexlTransform
from memind_schemas.roles import ROLES, Role
from memind_schemas.routing import GatesConfigured, UserIds

MIN_TOKEN_LENGTH = 16

_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*)(:[0-9]{0,5})? *")


def _check_header_safe(token: SecretStr) -> SecretStr:
    if not all("!" <= character <= "~" for character in token.get_secret_value()):
        raise ValueError("must be printable ASCII without spaces")
    return token


def _url(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        if url.partition("://")[0].lower() not in schemes:
            raise ValueError(f"must start with {schemes[0]}://")
        hosts = re.split("[/?#]", url.partition("://")[2])[0].rpartition("@")[2]
        if not all(map(_HOST_AND_PORT.fullmatch, hosts.split(","))):
            raise ValueError("has a port that is not a number; in a password, percent-encode / ? # and @")
        return url.rstrip("/")

    return AfterValidator(check)


def _readable(file: Path) -> Path:
    if not os.access(file, os.R_OK):
        raise ValueError(f"{file} is missing, or this user may not read it")
    return file


def _with_readable_files(url: str) -> str:
    """The driver opens them only as it connects, and then does not say which one is missing."""
    query = url.partition("?")[2]
    if query and not all("=" in parameter for parameter in query.split("&")):
        raise ValueError("write each parameter after the ? as name=value")
    for name, file in parse_qsl(query):
        if name in ("sslrootcert", "sslcert", "sslkey"):
            _readable(Path(file))
    return url


def _split(listed: Any) -> Any:
    return sorted({name.strip() for name in listed.split(",")} - {""}) if isinstance(listed, str) else listed


def _split_lower(listed: Any) -> Any:
    return _split(listed.lower() if isinstance(listed, str) else listed)


_DEFAULT_GATES = GatesConfigured()

CommaList = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
Token = Annotated[SecretStr, AfterValidator(_check_header_safe)]
HttpUrl = Annotated[str, _url("http", "https")]
NatsUrl = Annotated[str, _url("nats", "tls")]
DatabaseUrl = Annotated[str, _url("postgresql", "postgres"), AfterValidator(_with_readable_files)]
File = Annotated[Path, AfterValidator(Path.expanduser), AfterValidator(_readable)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=SETTING_PREFIX,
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
    """Where the api is."""
    nats_url: NatsUrl | None = None
    """The broker, or a cluster's servers with commas between. `tls://` insists on TLS."""
    service_token: Token | None = None
    """Portal's token."""
    worker_token: Token | None = None
    """The workers' token."""
    agent_token: Token | None = None
    """The token of agents that write plans."""
    admin_token: Token | None = None
    """The administrators' shared token."""

    def token(self, role: Role) -> str | None:
        token: SecretStr | None = getattr(self, f"{role}_token")
        return token.get_secret_value() if token else None


class PersonSettings(Settings):
    token: Token | None = None
    """A named token. It comes before the shared ones, so that the log names the person."""


class NatsTlsSettings(Settings):
    """They hold for the whole process, so only its environment gives them. Any of them insists on TLS."""

    nats_ca_file: File | None = None
    """The authority that signed the broker's certificate, in place of the system's."""
    nats_cert_file: File | None = None
    """A client certificate, for a broker that asks for one."""
    nats_key_file: File | None = None
    """Its unencrypted key, unless the certificate's file holds that too."""

    @model_validator(mode="after")
    def _a_key_has_its_certificate(self) -> Self:
        if self.nats_key_file and not self.nats_cert_file:
            raise ValueError(f"{SETTING_PREFIX}NATS_KEY_FILE is set, so set NATS_CERT_FILE too")
        return self


class Tokens(Settings):
    """Every role's token, and the one that the services use among themselves."""

    service_token: Token
    worker_token: Token
    agent_token: Token
    admin_token: Token
    internal_token: Token
    """What the services use among themselves. No caller needs it."""

    def of(self, user: str) -> str:
        token: SecretStr = getattr(self, f"{user}_token")
        return token.get_secret_value()

    @model_validator(mode="after")
    def _distinct_and_long(self) -> Self:
        names = {user: f"{SETTING_PREFIX}{user.upper()}_TOKEN" for user in (*ROLES, "internal")}
        for one, other in combinations(names, 2):
            if self.of(one) == self.of(other):
                raise ValueError(f"{names[one]} and {names[other]} are equal; give each role its own token")
        for user, name in names.items():
            if len(self.of(user)) < MIN_TOKEN_LENGTH:
                raise ValueError(f"{name} is too easy to guess; use at least {MIN_TOKEN_LENGTH} characters")
        return self


class DatabaseSettings(Settings):
    database_url: DatabaseUrl = Field(repr=False)
    """PostgreSQL. For TLS, add `?sslmode=verify-full&sslrootcert=FILE&sslcert=FILE&sslkey=FILE`."""
    statement_cache_size: int = Field(100, ge=0)
    """Prepared statements kept for each connection. Set 0 behind PgBouncer in transaction mode."""


class ServerSettings(DatabaseSettings):
    nats_url: NatsUrl
    internal_token: Token
    stream_replicas: int | None = Field(None, ge=1, le=5)
    """Copies of each JetStream stream on a cluster. Unset, a new stream has one and others stay as they are."""


class EngineSettings(ServerSettings):
    max_backlog: int = Field(4096, ge=1)
    """Commands that may wait for the engine before callers get `overloaded`."""
    kill_switch: bool = False
    """Forces Native, whatever routing says."""
    execution_enabled: bool = False
    """Opens the `orchestrator_gate`."""
    executors: Annotated[CommaList, AfterValidator(lambda names: tuple(map(str.lower, names)))] = ()
    """The executors that may run. `*` admits all."""
    allowed_tenants: CommaList = ()
    """The tenants whose runs may execute. `*` admits all."""
    allowed_users: CommaList = Field((), repr=False)
    """The users whose runs may execute. `*` admits all."""
    allowed_workspaces: CommaList = ()
    """The workspaces that runs may execute in. `*` admits all."""
    max_active_jobs: int = Field(_DEFAULT_GATES.max_active_jobs, ge=0)
    """Jobs that may be unfinished at one time."""
    max_active_jobs_per_subject: int = Field(_DEFAULT_GATES.max_active_jobs_per_subject, ge=0)
    """The same, for one user of one tenant."""
    max_jobs_per_minute: int = Field(_DEFAULT_GATES.max_jobs_per_minute, ge=0)
    """Jobs that may be admitted in any minute."""
    lease_ms: int = Field(_DEFAULT_GATES.lease_ms, ge=100, le=3_600_000)
    """How long a job's lease lasts without a heartbeat."""
    worker_timeout_ms: int = Field(_DEFAULT_GATES.worker_timeout_ms, ge=100, le=3_600_000)
    """How long a silent worker still counts as healthy."""
    retention_days: float = Field(0, ge=0, le=36_500)
    """Terminal runs older than this are erased. 0 keeps them."""
    cells: Annotated[tuple[Cell, ...], NoDecode, BeforeValidator(_split_lower)] = ()
    """The predicate cells that plans may use: `structured`, `jexl` and `lua`."""
    jexl_transforms: Annotated[tuple[JexlTransform, ...], NoDecode, BeforeValidator(_split_lower)] = ()
    """The pipe transforms that jexl predicates may use: `length`, `lower`, `upper` and `trim`."""

    def plan_cells(self) -> Cells:
        return Cells(frozenset(self.cells), frozenset(self.jexl_transforms))

    def gates(self) -> GatesConfigured:
        public = self.model_dump(include=set(GatesConfigured.__struct_fields__))
        return GatesConfigured(**public, private=UserIds(self.allowed_users) if self.allowed_users else UNSET)


class ProjectorSettings(ServerSettings, ReadinessSettings):
    stream_max_age_hours: float = Field(24, gt=0, le=24 * 3650)
    """How long the projection stream keeps an update."""
    stream_max_messages: int = Field(1_000_000, ge=1)
    """How many updates it keeps."""


class ApiSettings(ServerSettings, Tokens, ReadinessSettings):
    http_host: str = "127.0.0.1"
    """The address that the api listens on."""
    http_port: int = Field(7420, ge=1, le=65535)
    """The port that the api listens on."""
    read_wait_ms: int = Field(5000, ge=1)
    """How long a read waits for its projector before `projection_lagging`."""


SettingsT = TypeVar("SettingsT", bound=Settings)


def default_data_dir() -> Path:
    chosen = from_environment().get(f"{SETTING_PREFIX}DATA_DIR")
    home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return (Path(chosen) if chosen else Path(home, "memind-orchestrator")).expanduser()


def env_file(data_dir: Path | None) -> Path | None:
    """The local stack's settings.

    Once the environment names a deployment, the default data directory is left out, so that the
    local stack's tokens are never sent somewhere else.
    """
    if data_dir is None and from_environment().keys() & {
        f"{SETTING_PREFIX}{name}" for name in ("URL", "NATS_URL", "DATABASE_URL")
    }:
        return None
    return (data_dir or default_data_dir()) / "env"


def load(kind: type[SettingsT], data_dir: Path | None = None) -> SettingsT:
    """The environment's settings, over those of the local stack."""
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
    """Names in any letter case count, and an empty value is no value."""
    return {name.upper(): value.strip() for name, value in os.environ.items() if value.strip()}


def describe_error(problem: Any) -> str:
    cause = "is not set" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
    return f"{SETTING_PREFIX}{problem['loc'][0].upper()}: {cause}" if problem["loc"] else cause
