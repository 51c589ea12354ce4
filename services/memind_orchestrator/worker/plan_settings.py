"""The `[plans]` table of the worker's file: the tools, cells and model that it serves to plans."""

import os
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from memind_orchestrator.worker.settings import (
    ExistingPath,
    HttpUrl,
    SecretVariable,
    Table,
    VariableName,
    find_program,
)
from memind_schemas.plan.cells import Cell, JexlTransform

_ANY_CASE = BeforeValidator(lambda name: name.strip().lower() if isinstance(name, str) else name)


class McpServer(Table):
    program: Annotated[str, AfterValidator(find_program)] | None = None
    args: tuple[str, ...] = ()
    cwd: ExistingPath | None = None
    env: dict[VariableName, str] = Field(default_factory=dict)
    secret_env: tuple[SecretVariable, ...] = ()
    url: HttpUrl | None = None

    @model_validator(mode="after")
    def _require_program_or_url(self) -> Self:
        if (self.program is None) == (self.url is None):
            raise ValueError("give either the program to launch or the url to connect to")
        if self.url and self.model_fields_set != {"url"}:
            raise ValueError("a server with a url takes no other key")
        return self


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
