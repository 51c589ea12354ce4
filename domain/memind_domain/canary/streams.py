"""The streams of failed validations, and of the verdict's checkpoints."""

from datetime import timedelta

from memind_domain.log.stream import StreamKind, StreamName, keep_latest
from memind_schemas.canary import CanaryCheckpointed, ValidationFailed
from memind_schemas.fields import MAX_POSITION

VALIDATION_KIND = StreamKind[ValidationFailed, ValidationFailed]("validation", keep_latest)
CHECKPOINT_KIND = StreamKind[CanaryCheckpointed, CanaryCheckpointed]("checkpoint", keep_latest)

MAX_CHECKPOINT_AGE = timedelta(days=7)
"""Retention saves a new checkpoint if the latest is older than this.

A failed validation after a checkpoint refers to an earlier handoff, which retention must not have erased.
"""


def checkpoint_stream(through: int) -> StreamName[CanaryCheckpointed, CanaryCheckpointed]:
    """The names sort as their positions do."""
    return CHECKPOINT_KIND.stream_of(f"{through:019d}")


LAST_CHECKPOINT_STREAM = checkpoint_stream(MAX_POSITION)
