"""Checks that each setting is valid and known, and that the tokens are long and distinct."""

from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from pydantic import Field, ValidationError

from memind_orchestrator.doctor.findings import Finding
from memind_orchestrator.known_settings import SETTINGS_CLASSES
from memind_orchestrator.local import directory
from memind_orchestrator.settings import (
    ClientSettings,
    DatabaseSettings,
    DatabaseUrl,
    HeldToken,
    NextTokens,
    Token,
    describe_error,
    env_file,
    from_environment,
    token_faults,
)
from memind_schemas.errors import SETTING_PREFIX


class DoctorSettings(ClientSettings, NextTokens):
    """The addresses and credentials that the doctor uses. A check is skipped if its setting is missing."""

    database_url: DatabaseUrl | None = Field(None, repr=False)
    statement_cache_size: int = DatabaseSettings.model_fields["statement_cache_size"].default
    internal_token: Token | None = None
    stream_replicas: int | None = None

    def database(self) -> DatabaseSettings | None:
        if self.database_url is None:
            return None
        return DatabaseSettings.model_construct(
            database_url=self.database_url, statement_cache_size=self.statement_cache_size
        )


def check_settings(data_dir: Path | None) -> list[Finding]:
    file = env_file(data_dir)
    names = {*from_environment(), *(directory.read(file.parent) if file else ())}
    given = sorted(name for name in names if name.startswith(SETTING_PREFIX))
    problems = [*_invalid(file), *_unknown(given)]
    source = f"the environment and {file}" if file and file.exists() else "the environment"
    return list(dict.fromkeys(problems)) or [Finding("settings", "ok", f"{len(given)} set in {source}")]


def _invalid(file: Path | None) -> Iterator[Finding]:
    for kind in SETTINGS_CLASSES:
        try:
            kind(_env_file=file)
        except ValidationError as error:
            for problem in error.errors():
                if problem["type"] != "missing":  # this machine may run none of the services
                    yield Finding(
                        "settings", "failed", describe_error(problem), "correct it; see docs/settings.md"
                    )


def _unknown(given: list[str]) -> Iterator[Finding]:
    known = {"DATA_DIR", *(name.upper() for kind in SETTINGS_CLASSES for name in kind.model_fields)}
    for name in given:
        if (bare := name.removeprefix(SETTING_PREFIX)) not in known:
            similar = get_close_matches(bare, known, n=1)
            remedy = f"did you mean {SETTING_PREFIX}{similar[0]}?" if similar else "remove it"
            yield Finding("settings", "warning", f"{name} is not a setting, and has no effect", remedy)


def check_tokens(tokens: list[HeldToken]) -> list[Finding]:
    findings = [
        Finding("tokens", "failed", fault, "use `openssl rand -hex 32` for each")
        for fault in token_faults(tokens)
    ]
    findings += [
        Finding("tokens", "warning", f"{token.setting} is set", "finish the rotation, and then remove it")
        for token in tokens
        if token.is_next
    ]
    owners = ", ".join(token.owner for token in tokens)
    return findings or [Finding("tokens", "ok" if tokens else "skipped", f"held for: {owners or 'no role'}")]
