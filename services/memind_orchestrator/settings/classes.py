"""The settings of the client and of each service. The docstrings of the fields become docs/settings.md."""

from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from memind_orchestrator.settings.fields import (
    CommaList,
    DatabaseUrl,
    File,
    HttpUrl,
    NatsUrl,
    Token,
    split_lower,
)
from memind_orchestrator.settings.readiness import ReadinessSettings
from memind_orchestrator.settings.tokens import HeldToken, token_faults
from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.gates import GateSettings
from memind_schemas.plan.cells import Cell, Cells, JexlTransform
from memind_schemas.plan.requests import MAX_APPROVAL_DAYS
from memind_schemas.roles import ROLES, Role
from memind_schemas.routing import GatesConfigured

_DEFAULT_GATES = GatesConfigured()


class Settings(BaseSettings):
    """The base class of all settings: environment variables with the project's prefix."""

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
    """The addresses and shared tokens that a caller uses."""

    url: HttpUrl | None = None
    """The api's URL."""
    nats_url: NatsUrl | None = None
    """The broker's URL, or a comma-separated list of a cluster's servers. `tls://` requires TLS."""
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
    """A personal token. It takes precedence over the shared tokens, so that the log names the person."""


class NatsTlsSettings(Settings):
    """TLS to NATS. These apply to the whole process, so they come only from its environment.

    Setting any requires TLS.
    """

    nats_ca_file: File | None = None
    """The certificate authority that signed the broker's certificate. It replaces the system's."""
    nats_cert_file: File | None = None
    """A client certificate, for a broker that asks for one."""
    nats_key_file: File | None = None
    """The client certificate's unencrypted key, unless the certificate's file includes it."""
    nats_handshake_first: bool = False
    """Start TLS before the broker's greeting, as a broker with `handshake_first` or a TLS proxy needs."""

    @model_validator(mode="after")
    def _key_needs_certificate(self) -> Self:
        if self.nats_key_file and not self.nats_cert_file:
            raise ValueError(f"{SETTING_PREFIX}NATS_KEY_FILE is set, so set NATS_CERT_FILE too")
        return self


class NextTokens(Settings):
    """A second valid token for each role, so that its callers can change over one by one."""

    service_next_token: Token | None = None
    """Valid beside `SERVICE_TOKEN`, during a [rotation](tokens.md#rotating-a-token)."""
    worker_next_token: Token | None = None
    """Valid beside `WORKER_TOKEN`."""
    agent_next_token: Token | None = None
    """Valid beside `AGENT_TOKEN`."""
    admin_next_token: Token | None = None
    """Valid beside `ADMIN_TOKEN`."""
    internal_next_token: Token | None = None
    """Valid beside `INTERNAL_TOKEN`."""

    def held(self) -> list[HeldToken]:
        """The tokens that are set, current and next."""
        return [
            HeldToken(owner, is_next, token.get_secret_value())
            for owner in (*ROLES, "internal")
            for is_next in (False, True)
            if (token := getattr(self, f"{owner}_next_token" if is_next else f"{owner}_token", None))
        ]


class Tokens(NextTokens):
    """Every role's token, and the one that the services use among themselves."""

    service_token: Token
    worker_token: Token
    agent_token: Token
    admin_token: Token
    internal_token: Token
    """The token that the services use among themselves. No caller needs it."""

    def of(self, user: str) -> str:
        token: SecretStr = getattr(self, f"{user}_token")
        return token.get_secret_value()

    @model_validator(mode="after")
    def _distinct_and_long(self) -> Self:
        if faults := token_faults(self.held()):
            raise ValueError(faults[0])
        return self


class DatabaseSettings(Settings):
    database_url: DatabaseUrl = Field(repr=False)
    """The PostgreSQL URL. For TLS, add `?sslmode=verify-full&sslrootcert=FILE&sslcert=FILE&sslkey=FILE`."""
    statement_cache_size: int = Field(100, ge=0)
    """Prepared statements kept for each connection. Set 0 behind PgBouncer in transaction mode."""


class ServerSettings(DatabaseSettings):
    nats_url: NatsUrl
    internal_token: Token
    stream_replicas: int | None = Field(None, ge=1, le=5)
    """Replicas of each JetStream stream in a cluster. If unset, new streams get one and existing ones keep theirs."""
    stream_max_bytes: int = Field(2**30, ge=2**16)
    """The most that the projection stream and the ingest stream each hold. JetStream reserves this much for each."""


class EngineSettings(ServerSettings):
    max_backlog: int = Field(4096, ge=1)
    """How many commands may be queued in the engine before callers get `overloaded`."""
    engine_id: str | None = Field(None, max_length=128, pattern=r"^[A-Za-z0-9_.:-]+$")
    """Tells a restart of this engine from the start of another. The default is the host name."""
    kill_switch: bool = False
    """Keeps every run Native, regardless of routing, whether this engine leads or stands by."""
    execution_enabled: bool = False
    """Opens the `orchestrator_gate`."""
    executors: Annotated[CommaList, AfterValidator(lambda names: tuple(map(str.lower, names)))] = ()
    """The executors that may run. `*` allows all."""
    allowed_tenants: CommaList = ()
    """The tenants whose runs may execute. `*` allows all."""
    allowed_users: CommaList = Field((), repr=False)
    """The users whose runs may execute. `*` allows all."""
    allowed_workspaces: CommaList = ()
    """The workspaces that runs may execute in: aliases, or patterns such as `site-*`. `*` allows all."""
    max_active_jobs: int = Field(_DEFAULT_GATES.max_active_jobs, ge=0)
    """How many jobs may be unfinished at one time."""
    max_active_jobs_per_subject: int = Field(_DEFAULT_GATES.max_active_jobs_per_subject, ge=0)
    """How many jobs of one user in one tenant may be unfinished at one time."""
    max_jobs_per_minute: int = Field(_DEFAULT_GATES.max_jobs_per_minute, ge=0)
    """How many jobs may be admitted in any minute."""
    lease_ms: int = Field(_DEFAULT_GATES.lease_ms, ge=100, le=3_600_000)
    """How long a job's lease lasts without a heartbeat."""
    worker_timeout_ms: int = Field(_DEFAULT_GATES.worker_timeout_ms, ge=100, le=3_600_000)
    """How long a worker counts as healthy after its last heartbeat."""
    apply_timeout_ms: int = Field(_DEFAULT_GATES.apply_timeout_ms, ge=100, le=86_400_000)
    """How long a committed job whose lease has expired waits for a worker to apply it, before it fails."""
    guard_enabled: bool = True
    """Closes handoff to an executor whose [verdict](canary.md) is `worse`. Turning it off reopens nothing."""
    guard_max_lag_seconds: float = Field(30, ge=1, le=86_400)
    """While the canary's evidence is further behind the log, the guard closes handoff and no rollout widens."""
    retention_days: float = Field(0, ge=0, le=36_500)
    """Runs that ended more than this many days ago are erased. 0 keeps them forever."""
    cells: Annotated[tuple[Cell, ...], NoDecode, BeforeValidator(split_lower)] = ()
    """The predicate cells that plans may use: `structured`, `jexl` and `lua`."""
    jexl_transforms: Annotated[tuple[JexlTransform, ...], NoDecode, BeforeValidator(split_lower)] = ()
    """The pipe transforms that jexl predicates may use: `length`, `lower`, `upper` and `trim`."""
    independent_approval: bool = False
    """Nobody may approve a plan that they created or edited."""
    max_approval_hours: float = Field(0, ge=0, le=24 * MAX_APPROVAL_DAYS)
    """A new approval expires after this many hours, unless its reviewer chooses fewer. 0 sets no limit."""

    plan_models: CommaList = ()
    """The models that a plan's reason nodes may ask. Agents are shown this list. If it is empty, any may be named."""

    def plan_cells(self) -> Cells:
        return Cells(frozenset(self.cells), frozenset(self.jexl_transforms))

    def gates(self) -> GateSettings:
        return GateSettings(**self.model_dump(include=set(GateSettings.__struct_fields__)))


class ProjectorSettings(ServerSettings, ReadinessSettings):
    stream_max_age_hours: float = Field(24, gt=0, le=24 * 3650)
    """How long the projection stream keeps an update."""
    stream_max_messages: int = Field(1_000_000, ge=1)
    """How many updates the projection stream keeps."""


class ApiSettings(ServerSettings, Tokens, ReadinessSettings):
    http_host: str = "127.0.0.1"
    """The address that the api listens on."""
    http_port: int = Field(7420, ge=1, le=65535)
    """The port that the api listens on."""
    read_wait_ms: int = Field(5000, ge=1)
    """How long a read waits for its projector to catch up before it fails with `projection_lagging`."""
    deliver_webhooks: bool = True
    """Whether this api may send webhooks. While none does, their messages wait."""
