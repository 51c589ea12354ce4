"""What `/v1/canary-readiness` answers. It is advice, and changes nothing."""

from datetime import datetime
from typing import Literal

from memind_schemas.base import Record
from memind_schemas.pages import Query
from memind_schemas.routing import Mode


class GetReadiness(Query):
    """Whether the evidence supports a canary, judged as it is read."""


class ReadinessCheck(Record):
    id: str
    passed: bool
    actual: bool | int | float | None
    required: bool | int | float
    missing: str | None
    """What it would take to pass, in words. Null when it does."""


class PortalWiring(Record):
    portal_id: str
    heard_at: datetime
    silent: bool
    """Not heard from lately, so it counts neither for nor against."""
    shadow_wiring_enabled: bool
    validation_gate_enabled: bool
    handoff_enabled: bool


class WiringState(Record):
    mode: Mode
    kill_switch: bool
    requested: bool
    """Routing asks for shadow observation."""
    effective: bool
    """And every Portal that is not silent, one at least, reports that it observes."""
    portals: list[PortalWiring]


class Readiness(Record):
    ready: bool
    recommendation: Literal["keep_shadow", "manual_canary_review"]
    evaluated_at: datetime
    valid_until: datetime
    """Time alone cannot change `ready` before this. A new event or an outage can."""
    window_seconds: int
    checks: list[ReadinessCheck]
    wiring: WiringState
    position: int
    revision: int
