"""Settings: what people set in the environment, or in the `env` file of a data directory."""

from memind_orchestrator.settings.classes import (
    ApiSettings,
    ClientSettings,
    DatabaseSettings,
    EngineSettings,
    NatsTlsSettings,
    NextTokens,
    PersonSettings,
    ProjectorSettings,
    ServerSettings,
    Settings,
    Tokens,
)
from memind_orchestrator.settings.fields import CommaList, DatabaseUrl, HttpUrl, NatsUrl, Token
from memind_orchestrator.settings.loading import (
    default_data_dir,
    describe_error,
    env_file,
    from_environment,
    load,
    load_file,
)
from memind_orchestrator.settings.readiness import ReadinessSettings
from memind_orchestrator.settings.tokens import MIN_TOKEN_LENGTH, HeldToken, token_faults

__all__ = [
    "MIN_TOKEN_LENGTH",
    "ApiSettings",
    "ClientSettings",
    "CommaList",
    "DatabaseSettings",
    "DatabaseUrl",
    "EngineSettings",
    "HeldToken",
    "HttpUrl",
    "NatsTlsSettings",
    "NatsUrl",
    "NextTokens",
    "PersonSettings",
    "ProjectorSettings",
    "ReadinessSettings",
    "ServerSettings",
    "Settings",
    "Token",
    "Tokens",
    "default_data_dir",
    "describe_error",
    "env_file",
    "from_environment",
    "load",
    "load_file",
    "token_faults",
]
