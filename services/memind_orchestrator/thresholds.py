"""The settings that readiness is judged by. Give the api and the projectors the same ones."""

from pydantic import BaseModel, Field

from memind_domain.evidence.checks import Thresholds
from memind_domain.evidence.window import LONGEST_WINDOW
from memind_schemas.portal import SESSION_BUCKETS

_DEFAULTS = Thresholds()
_PREFIX = "readiness_"

# Where retention cuts the log, serials seem to have a gap. It must stay well clear of the window.
_MAX_SECONDS = int(LONGEST_WINDOW.total_seconds()) // 2


class ReadinessSettings(BaseModel):
    readiness_window_seconds: int = Field(_DEFAULTS.window_seconds, ge=1, le=_MAX_SECONDS)
    """How far back the checks look."""
    readiness_min_samples: int = Field(_DEFAULTS.min_samples, ge=1, le=10**12)
    """The fewest samples that will do."""
    readiness_min_sessions: int = Field(_DEFAULTS.min_sessions, ge=1, le=SESSION_BUCKETS)
    """The fewest session buckets that they must come from."""
    readiness_min_success_rate: float = Field(_DEFAULTS.min_success_rate, gt=0, lt=1)
    """The least that the Wilson lower bound of the success rate may be."""
    readiness_max_skip_rate: float = Field(_DEFAULTS.max_skip_rate, ge=0, le=1)
    """The largest share of observations that may be skipped."""
    readiness_min_latency_coverage: float = Field(_DEFAULTS.min_latency_coverage, ge=0, le=1)
    """The least share of samples that must have a latency."""
    readiness_max_latency_p95_ms: int = Field(_DEFAULTS.max_latency_p95_ms, ge=0, le=86_400_000)
    """The most that their P95 may be."""
    readiness_min_native_coverage: float = Field(_DEFAULTS.min_native_coverage, ge=0, le=1)
    """The least share of samples that must have a Native outcome."""
    readiness_max_sample_age_seconds: int = Field(_DEFAULTS.max_sample_age_seconds, ge=1, le=_MAX_SECONDS)
    """The newest sample must be younger than this."""
    readiness_portal_silence_seconds: int = Field(_DEFAULTS.portal_silence_seconds, ge=1, le=_MAX_SECONDS)
    """A Portal that has not reported for this long no longer counts."""
    readiness_outcome_grace_seconds: int = Field(_DEFAULTS.outcome_grace_seconds, ge=0, le=_MAX_SECONDS)
    """How long a decision may wait for its shadow outcome before that is a hole."""
    readiness_native_grace_seconds: int = Field(_DEFAULTS.native_grace_seconds, ge=0, le=_MAX_SECONDS)
    """How long a sample may wait for its Native outcome before that counts as missing."""

    def thresholds(self) -> Thresholds:
        return Thresholds(**{name: getattr(self, _PREFIX + name) for name in Thresholds.__struct_fields__})
