"""The value types of the worker's file, and the base classes for an adapter's settings."""

import os
import shutil
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from memind_orchestrator.worker.listed_hosts import Host
from memind_orchestrator.worker.model_endpoint import PROVIDERS, ModelEndpoint
from memind_orchestrator.worker.workspace import PatternList
from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.results import MAX_CHECKS


def our_secrets() -> list[str]:
    return [
        value
        for name, value in os.environ.items()
        if value
        and name.upper().startswith(SETTING_PREFIX)
        and name.upper().endswith(("TOKEN", "_DATABASE_URL"))
    ]


def fold_keys(table: dict[str, Any]) -> dict[str, Any]:
    folded: dict[str, Any] = {}
    for key, value in table.items():
        if key.lower() in folded:
            raise ValueError(f'"{key}" is given twice, in different letter case')
        folded[key.lower()] = value
    return folded


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context["folder"] if info.context else Path.cwd()
    return folder / os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def _existing(path: Path) -> Path:
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    return Path(os.path.normpath(path))


def _inside_the_workspace(path: str) -> str:
    plain = os.path.normpath(path)
    if plain.startswith("/") or plain.split("/")[0] in (".", ".."):
        raise ValueError(f'"{path}" must be inside the workspace, and relative to it')
    return plain


def _list_of_words(command: object) -> object:
    if isinstance(command, str):
        raise ValueError('each check is a list of words, as in verify = [["pytest", "-q"]]')
    return command


def _network(value: object) -> bool | tuple[Host, ...]:
    if isinstance(value, bool):
        return value
    if not isinstance(value, list) or not all(isinstance(entry, str) for entry in value):
        raise ValueError('must be true, false or a list of hosts, as in network = ["example.com"]')
    return tuple(map(Host.parse, value))


def _default_copies_dir() -> Path:
    return (
        Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "memind-orchestrator" / "copies"
    )


def find_program(name: str, info: ValidationInfo) -> str:
    found = shutil.which(_beside_the_file(Path(name), info) if "/" in name else name)
    if found is None:
        raise ValueError(f'no executable "{name}" was found; install it, or give its path')
    return os.path.abspath(found)  # noqa: PTH100 (a link's name can decide what the program does)


def _find_first_word(argv: list[str], info: ValidationInfo) -> list[str]:
    return [find_program(argv[0], info), *argv[1:]]


def _not_ours(name: str) -> str:
    if name.upper().startswith(SETTING_PREFIX):
        raise ValueError(f"{SETTING_PREFIX}* variables are never given to an agent")
    return name


def _holds_a_secret(name: str) -> str:
    # The name is not echoed unless it looks like one: people paste the key itself here.
    if not os.environ.get(name):
        shown = name if name.isupper() and "_" in name else "that it names"
        raise ValueError(f"the environment variable {shown} is not set; export it before starting the worker")
    if any(secret in os.environ[name] for secret in our_secrets() if len(secret) >= 8):
        raise ValueError(f"{name} holds one of the orchestrator's own secrets; use a separate key")
    return name


LocalPath = Annotated[Path, AfterValidator(_beside_the_file)]
ExistingPath = Annotated[LocalPath, AfterValidator(_existing)]
Program = Annotated[str, AfterValidator(find_program), Field(validate_default=True)]
Argv = Annotated[list[str], Field(min_length=1), AfterValidator(_find_first_word)]
WorkspacePath = Annotated[str, AfterValidator(_inside_the_workspace)]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$"), AfterValidator(_not_ours)]
SecretVariable = Annotated[VariableName, AfterValidator(_holds_a_secret)]
"""The name of an environment variable of the worker that holds a secret."""
HttpUrl = Annotated[str, Field(pattern=r"^https?://[^\s/]+\S*$")]
ModelName = Annotated[str, Field(pattern=r"^\w+/\S+$", description="provider/model")]
Network = Annotated[bool | tuple[Host, ...], PlainValidator(_network)]
Dollars = Annotated[float, Field(ge=0, le=1e6)]


class Table(BaseModel):
    """A TOML table: unknown keys are refused, and the letter case of known ones does not matter."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _fold(cls, table: object) -> object:
        return fold_keys(table) if isinstance(table, dict) else table


class WorkspaceRules(Table):
    """Keys that a workspace may set, and whose defaults the top of the file may set."""

    verify: list[Annotated[list[str], Field(min_length=1), BeforeValidator(_list_of_words)]] = Field(
        default=[], max_length=MAX_CHECKS
    )
    protected: list[str] = []
    tests: list[str] = []
    exclude: list[str] = []
    restore_line_endings: bool = True

    @model_validator(mode="after")
    def _patterns_compile(self) -> Self:
        PatternList((*self.exclude, *self.protected, *self.tests))
        return self


class WorkspaceSettings(WorkspaceRules):
    path: Path
    read_only: list[WorkspacePath] = []
    storage: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_.:-]{1,128}$")

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, value: object) -> object:
        return {"path": value} if isinstance(value, str) else value


class CopySettings(Table):
    dir: LocalPath = Field(default_factory=_default_copies_dir)
    max_gib: float = Field(default=20, ge=0)

    @property
    def max_bytes(self) -> int:
        return int(self.max_gib * 2**30)


class CheckSettings(Table):
    timeout_seconds: float = Field(default=600, gt=0)
    env: dict[VariableName, str] = {}
    read_only: list[ExistingPath] = []


class AdapterSettings(Table):
    is_agent: ClassVar[bool] = False
    """An agent that changes nothing has failed. Any other adapter is judged by its own outcome."""
    runs_in_sandbox: ClassVar[bool] = False
    """All of its work happens in the program that it launches in the sandbox."""
    runs_remotely: ClassVar[bool] = False
    """Its work happens in a server, which may run as another user."""

    enabled: bool = False
    diff: bool = True
    in_place: bool = False
    isolated: bool | None = None
    writable_git: bool = False

    @model_validator(mode="after")
    def _in_place_is_never_isolated(self) -> Self:
        if self.in_place and self.isolated:
            raise ValueError("in_place changes the workspace itself, so it cannot be isolated; remove either")
        return self

    @property
    def gateway_model(self) -> "ModelSettings | None":
        """These same settings, if they name a model that is reached through the gateway."""
        return None

    def secrets(self) -> list[str]:
        """The values to redact from logs, diffs and progress."""
        return []


class Limits(Table):
    """Resource limits, for each process."""

    memory_mib: int = Field(default=8192, ge=16)
    file_size_mib: int = Field(default=4096, ge=1)
    open_files: int = Field(default=4096, ge=16)
    cpu_seconds: int = Field(default=4 * 3600, ge=1)


class ProcessSettings(AdapterSettings):
    env: dict[VariableName, str] = {}
    secret_env: list[SecretVariable] = []
    read_only: list[ExistingPath] = []
    network: Network = False
    limits: Limits = Limits()

    @property
    def hosts(self) -> tuple[Host, ...]:
        return self.network if isinstance(self.network, tuple) else ()

    def variables(self) -> dict[str, str]:
        return self.env | {name: os.environ[name] for name in self.secret_env}

    def secrets(self) -> list[str]:
        return [os.environ[name] for name in self.secret_env]


class Price(Table):
    """In US dollars for a million tokens. Cached tokens cost as much as other input, unless given."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class ModelSettings(ProcessSettings):
    """The settings of a program that may be given a model."""

    model: ModelName | None = None
    api_key_env: SecretVariable | None = None
    base_url: HttpUrl | None = None
    gateway: bool = True
    price: Price | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    max_cost_usd: Dollars | None = Field(default=None, gt=0)
    model_timeout_seconds: float = Field(default=600, gt=0, allow_inf_nan=False)
    max_failed_calls: int = Field(default=30, ge=1)

    @property
    def gateway_model(self) -> "ModelSettings | None":
        return self if self.gateway and self.model else None

    def endpoint(self) -> ModelEndpoint:
        """The provider's endpoint, with the real key."""
        provider, _, name = (self.model or "").partition("/")
        known = PROVIDERS.get(provider)
        base_url = (self.base_url or (known and known.base_url) or "").rstrip("/")
        if provider == "anthropic":
            base_url = base_url.removesuffix("/messages").removesuffix("/v1")
        key = os.environ[self.api_key_env].strip() if self.api_key_env else ""
        # LiteLLM takes "openai/responses/NAME" as a choice of route.
        return ModelEndpoint(provider, name.removeprefix("responses/"), base_url, key)

    def secrets(self) -> list[str]:
        return [*super().secrets(), self.endpoint().key]

    @model_validator(mode="after")
    def _model_is_usable(self) -> Self:
        if self.gateway_model is None:
            if self.max_tokens or self.max_cost_usd or self.price:
                raise ValueError("price, max_tokens and max_cost_usd need a model behind the gateway")
            if self.model and "network" not in self.model_fields_set:
                raise ValueError(
                    "with gateway = false the agent calls the model itself; list its host in network"
                )
            return self
        model = self.endpoint()
        if model.wire_format is None:
            raise ValueError(
                f'the gateway does not know the provider "{model.provider}"; write "openai/{model.name}" with '
                "the base_url of an OpenAI-compatible endpoint, or set gateway = false and list its hosts in network"
            )
        if not model.base_url:
            raise ValueError(f"base_url is required for {model.provider}")
        if not (self.api_key_env or self.base_url):
            raise ValueError("api_key_env is required, unless base_url names a server that needs no key")
        if not (model.key.isascii() and model.key.isprintable()):
            raise ValueError(f"{self.api_key_env} holds characters that a key cannot have")
        for name, value in self.variables().items():
            if len(model.key) >= 8 and model.key in value:
                raise ValueError(
                    f"{name} would give the agent the model's key; remove it, or set gateway = false"
                )
        return self


class AgentSettings(ModelSettings):
    is_agent = True
    runs_in_sandbox = True

    model: ModelName
    trust_workspace_config: bool = False
