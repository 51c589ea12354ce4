"""Records the changes of the readiness verdict, so that webhooks can report them from the log."""

from memind_domain.log.stream import StreamKind, keep_latest
from memind_schemas.webhooks import ReadinessChanged

KIND = StreamKind[ReadinessChanged, ReadinessChanged]("readiness", keep_latest)
STREAM = KIND.stream_of("current")


def record(latest: ReadinessChanged | None, failed_checks: tuple[str, ...]) -> list[ReadinessChanged]:
    """Only a change between "ready" and "not ready" is recorded. A deployment starts as not ready."""
    ready, was_ready = not failed_checks, latest is not None and latest.ready
    return [] if ready == was_ready else [ReadinessChanged(ready, failed_checks)]
