"""The reply of `/v1/canary-readiness`. It is only advice, and changes nothing."""

from datetime import datetime
from typing import Literal

from memind_schemas.base import Record
from memind_schemas.pages import Query
from memind_schemas.routing import Mode


class GetReadiness(Query):
    """Get whether the evidence supports a canary. The checks are evaluated at the time of the request."""


class ReadinessCheck(Record):
    id: str
    passed: bool
    actual: bool | int | float | None
    required: bool | int | float
    missing: str | None
    """What is needed for the check to pass, in words. Null if it passes."""
    remedy: str | None = None
    """Where to look, or what to do, in words. Null if it passes."""


class PortalWiring(Record):
    portal_id: str
    heard_at: datetime
    silent: bool
    """This Portal has not reported recently. Unless it has `stopped`, that is a hole in the evidence."""
    shadow_wiring_enabled: bool
    validation_gate_enabled: bool
    handoff_enabled: bool
    stopped: bool = False
    """Its latest report said that it was stopping."""


class WiringState(Record):
    mode: Mode
    kill_switch: bool
    requested: bool
    """Whether routing asks for shadow observation."""
    effective: bool
    """Whether observation is requested, at least one Portal is reporting, and every reporting Portal has it enabled."""
    portals: list[PortalWiring]
    """At most 200: first those that block readiness, then the silent ones, then the rest, and last the stopped."""
    unlisted_portals: int = 0
    """How many Portals are left out of `portals`. The checks cover them too."""


class Readiness(Record):
    ready: bool
    recommendation: Literal["keep_shadow", "manual_canary_review"]
    evaluated_at: datetime
    valid_until: datetime
    """Until this time, `ready` changes only if a new event arrives or there is an outage."""
    window_seconds: int
    checks: list[ReadinessCheck]
    wiring: WiringState
    position: int
    revision: int
