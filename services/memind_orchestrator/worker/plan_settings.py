"""The `[plans]` table of the worker's file: the tools, cells and model that it serves to plans."""

import os
from pathlib import Path
from typing import Annotated, Self

from msgspec import UNSET, UnsetType
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from memind_orchestrator.worker.settings import (
    ExistingPath,
    HttpUrl,
    Limits,
    Network,
    SecretVariable,
    Table,
    VariableName,
    find_program,
)
from memind_schemas.codec import decode, encode
from memind_schemas.errors import Refusal
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.catalogue import DEFAULT_TOOL_TIMEOUT_MS, ToolSandbox
from memind_schemas.plan.cells import Cell, JexlTransform
from memind_schemas.plan.verbs import ArtifactFormat

_ANY_CASE = BeforeValidator(lambda name: name.strip().lower() if isinstance(name, str) else name)
_WORKSPACE = "{workspace}"
_SANDBOX_KEYS = {"network", "writable_git", "read_only", "limits"}


def with_workspace(text: str, workspace: Path) -> str:
    return text.replace(_WORKSPACE, str(workspace))


def _claim(text: object) -> Claim:
    words = text.split(maxsplit=2) if isinstance(text, str) else []
    form = 'write a verb, a capability and a scope, as in "read files {path}"'
    if len(words) != 3:
        raise ValueError(form)
    try:
        return decode(encode(dict(zip(("verb", "capability", "scope"), words, strict=True))), Claim)
    except Refusal as refusal:
        raise ValueError(f"{refusal.message}; {form}") from None


class McpToolSettings(Table):
    """What the operator declares of one of a server's tools. `catalogue import` puts it in the catalogue."""

    authority: tuple[Annotated[Claim, PlainValidator(_claim)], ...] = ()
    replay_safe: bool = False
    untrusted: bool = True
    declassifies: tuple[str, ...] = ()
    artifact: ArtifactFormat | None = None
    timeout_ms: int = Field(default=DEFAULT_TOOL_TIMEOUT_MS, ge=1, le=86_400_000)


class McpServer(Table):
    program: Annotated[str, AfterValidator(find_program)] | None = None
    args: tuple[str, ...] = ()
    cwd: ExistingPath | None = None
    env: dict[VariableName, str] = Field(default_factory=dict)
    secret_env: tuple[SecretVariable, ...] = ()
    url: HttpUrl | None = None
    sandbox: bool = True
    network: Network = False
    writable_git: bool = False
    read_only: tuple[ExistingPath, ...] = ()
    limits: Limits = Limits()
    idle_seconds: float = Field(default=60, ge=0, allow_inf_nan=False)
    tools: dict[str, McpToolSettings] | None = None
    """By the server's own names. If it is given, the server's other tools are left out."""

    @model_validator(mode="after")
    def _require_program_or_url(self) -> Self:
        if (self.program is None) == (self.url is None):
            raise ValueError("give either the program to launch or the url to connect to")
        if self.url and self.model_fields_set - {"url", "tools"}:
            raise ValueError("a server with a url takes no other key but tools")
        if not self.sandbox and (unenforced := self.model_fields_set & _SANDBOX_KEYS):
            raise ValueError(f"{min(unenforced)} means nothing with sandbox = false; remove either")
        return self

    @property
    def is_sandboxed(self) -> bool:
        return self.sandbox and self.url is None

    @property
    def is_per_workspace(self) -> bool:
        """Whether it is launched for each workspace, and not once for all of them."""
        return self.is_sandboxed or any(_WORKSPACE in text for text in (*self.args, *self.env.values()))

    @property
    def tool_sandbox(self) -> ToolSandbox | UnsetType:
        """How the catalogue records its confinement."""
        if not self.is_sandboxed:
            return UNSET
        hosts = self.network if isinstance(self.network, bool) else tuple(sorted(set(map(str, self.network))))
        return ToolSandbox(hosts or False, self.writable_git)

    def variables(self) -> dict[str, str]:
        """Those that are the same for every workspace."""
        fixed = {name: value for name, value in self.env.items() if _WORKSPACE not in value}
        return fixed | {name: os.environ[name] for name in self.secret_env}

    def workspace_variables(self, workspace: Path) -> dict[str, str]:
        return {
            name: with_workspace(text, workspace) for name, text in self.env.items() if _WORKSPACE in text
        }


class ReasonEndpoint(Table):
    base_url: HttpUrl
    api_key_env: SecretVariable | None = None

    @property
    def api_key(self) -> str | None:
        return self.api_key_env and os.environ[self.api_key_env]


class PlanSettings(Table):
    tool_files: tuple[ExistingPath, ...] = ()
    tool_modules: tuple[Annotated[str, Field(pattern=r"^\w+(\.\w+)*$")], ...] = ()
    mcp: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,32}$")], McpServer] = Field(
        default_factory=dict
    )
    cells: tuple[Annotated[Cell, _ANY_CASE], ...] = ()
    jexl_transforms: tuple[Annotated[JexlTransform, _ANY_CASE], ...] = ()
    reason: ReasonEndpoint | None = None

    def secrets(self) -> list[str]:
        passed_on = [os.environ[name] for server in self.mcp.values() for name in server.secret_env]
        return [*passed_on, self.reason.api_key] if self.reason and self.reason.api_key else passed_on
