"""The settings that readiness is judged by. Give the api and the projectors the same ones."""

from pydantic import BaseModel, Field

from memind_domain.shadow.checks import Thresholds
from memind_domain.shadow.window import LONGEST_WINDOW
from memind_schemas.portal import SESSION_BUCKETS

_USUAL = Thresholds()
_PREFIX = "readiness_"

# Where retention cuts the log, serials seem to have a gap. It must stay well clear of the window.
_LONGEST = int(LONGEST_WINDOW.total_seconds()) // 2


class ReadinessSettings(BaseModel):
    readiness_window_seconds: int = Field(_USUAL.window_seconds, ge=1, le=_LONGEST)
    """How far back the checks look."""
    readiness_min_samples: int = Field(_USUAL.min_samples, ge=1, le=10**12)
    """The fewest samples that will do."""
    readiness_min_sessions: int = Field(_USUAL.min_sessions, ge=1, le=SESSION_BUCKETS)
    """The fewest session buckets that they must come from."""
    readiness_min_success_rate: float = Field(_USUAL.min_success_rate, gt=0, lt=1)
    """The least that the Wilson lower bound of the success rate may be."""
    readiness_max_skip_rate: float = Field(_USUAL.max_skip_rate, ge=0, le=1)
    """The largest share of observations that may be skipped."""
    readiness_min_latency_coverage: float = Field(_USUAL.min_latency_coverage, ge=0, le=1)
    """The least share of samples that must have a latency."""
    readiness_max_latency_p95_ms: int = Field(_USUAL.max_latency_p95_ms, ge=0, le=86_400_000)
    """The most that their P95 may be."""
    readiness_min_native_coverage: float = Field(_USUAL.min_native_coverage, ge=0, le=1)
    """The least share of samples that must have a Native outcome."""
    readiness_max_sample_age_seconds: int = Field(_USUAL.max_sample_age_seconds, ge=1, le=_LONGEST)
    """The newest sample must be younger than this."""
    readiness_portal_silence_seconds: int = Field(_USUAL.portal_silence_seconds, ge=1, le=_LONGEST)
    """A Portal that has not reported for this long no longer counts."""
    readiness_outcome_grace_seconds: int = Field(_USUAL.outcome_grace_seconds, ge=0, le=_LONGEST)
    """How long a decision may wait for its shadow outcome before that is a hole."""
    readiness_native_grace_seconds: int = Field(_USUAL.native_grace_seconds, ge=0, le=_LONGEST)
    """How long a sample may wait for its Native outcome before that counts as missing."""

    def thresholds(self) -> Thresholds:
        return Thresholds(**{name: getattr(self, _PREFIX + name) for name in Thresholds.__struct_fields__})
