"""The thresholds of the readiness checks. The api and the projectors must have the same values."""

from pydantic import BaseModel, Field

from memind_domain.evidence.checks import Thresholds
from memind_domain.evidence.window import LONGEST_WINDOW
from memind_schemas.fields import SESSION_BUCKETS

_DEFAULTS = Thresholds()
_PREFIX = "readiness_"

# Erasing old events leaves an apparent gap in serials. This limit keeps that gap well outside the window.
_MAX_SECONDS = int(LONGEST_WINDOW.total_seconds()) // 2


class ReadinessSettings(BaseModel):
    readiness_window_seconds: int = Field(_DEFAULTS.window_seconds, ge=1, le=_MAX_SECONDS)
    """How far back the checks look."""
    readiness_min_samples: int = Field(_DEFAULTS.min_samples, ge=1, le=10**12)
    """The minimum number of samples."""
    readiness_min_sessions: int = Field(_DEFAULTS.min_sessions, ge=1, le=SESSION_BUCKETS)
    """The minimum number of session buckets that the samples come from."""
    readiness_min_success_rate: float = Field(_DEFAULTS.min_success_rate, gt=0, lt=1)
    """The minimum for the Wilson lower bound of the success rate."""
    readiness_max_skip_rate: float = Field(_DEFAULTS.max_skip_rate, ge=0, le=1)
    """The maximum share of observations that were skipped."""
    readiness_min_latency_coverage: float = Field(_DEFAULTS.min_latency_coverage, ge=0, le=1)
    """The minimum share of samples that have a latency."""
    readiness_max_latency_p95_ms: int = Field(_DEFAULTS.max_latency_p95_ms, ge=0, le=86_400_000)
    """The maximum P95 latency of the samples."""
    readiness_min_native_coverage: float = Field(_DEFAULTS.min_native_coverage, ge=0, le=1)
    """The minimum share of samples that have a Native outcome."""
    readiness_max_sample_age_seconds: int = Field(_DEFAULTS.max_sample_age_seconds, ge=1, le=_MAX_SECONDS)
    """The newest sample must be younger than this."""
    readiness_portal_silence_seconds: int = Field(_DEFAULTS.portal_silence_seconds, ge=1, le=_MAX_SECONDS)
    """A Portal that has not reported for this long is silent, which is a hole in the evidence."""
    readiness_outcome_grace_seconds: int = Field(_DEFAULTS.outcome_grace_seconds, ge=0, le=_MAX_SECONDS)
    """How long after a routing decision its shadow outcome may arrive. After that, it is a hole in the evidence."""
    readiness_native_grace_seconds: int = Field(_DEFAULTS.native_grace_seconds, ge=0, le=_MAX_SECONDS)
    """How long after a sample its Native outcome may arrive. After that, it counts as missing."""

    def thresholds(self) -> Thresholds:
        return Thresholds(**{name: getattr(self, _PREFIX + name) for name in Thresholds.__struct_fields__})
