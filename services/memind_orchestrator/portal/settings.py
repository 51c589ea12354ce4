"""The kit's settings, which are read from Portal's environment."""

import os
import socket
from pathlib import Path
from typing import Self

from pydantic import Field, SecretStr, model_validator

from memind_orchestrator.settings import MIN_TOKEN_LENGTH, CommaList, HttpUrl, NatsUrl, Settings, Token
from memind_schemas.errors import SETTING_PREFIX


def _default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "memind-orchestrator")


class WiringGate(Settings):
    """Read before the other settings, so that an invalid one cannot break a Portal whose kit is off."""

    shadow_observation_enabled: bool = False


class PortalSettings(Settings):
    url: HttpUrl | None = None
    nats_url: NatsUrl | None = None
    allowed_origins: CommaList = ()
    service_token: Token
    session_secret: SecretStr
    portal_id: str = Field(default_factory=socket.gethostname, pattern=r"^\P{Cc}+$", max_length=512)
    portal_state_dir: Path = Field(default_factory=_default_state_dir)
    kill_switch: bool = False
    page_data_validation_gate_enabled: bool = False
    handoff_enabled: bool = False
    shadow_concurrency: int = Field(2, ge=1, le=1000)
    shadow_queue: int = Field(100, ge=0)
    shadow_timeout_ms: int = Field(5000, ge=50, le=600_000)
    validation_timeout_ms: int = Field(10_000, ge=50, le=600_000)
    handoff_timeout_ms: int = Field(15_000, ge=50, le=600_000)
    event_buffer: int = Field(50_000, ge=1)
    wiring_report_ms: int = Field(30_000, ge=50, le=120_000)
    routing_poll_ms: int = Field(2000, ge=10)

    @model_validator(mode="after")
    def _only_portal_holds_the_secret(self) -> Self:
        """Anyone who knows the secret can test guessed session ids against the buckets."""
        if len(self.session_secret) < MIN_TOKEN_LENGTH or self.session_secret == self.service_token:
            raise ValueError(
                f"{SETTING_PREFIX}SESSION_SECRET: use at least {MIN_TOKEN_LENGTH} characters that only Portal knows, "
                "such as those from `openssl rand -hex 32`"
            )
        return self
