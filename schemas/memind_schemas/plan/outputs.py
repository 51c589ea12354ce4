"""A node's output, which the log holds either in full or as references to artifacts."""

from typing import Annotated, Literal

from msgspec import Meta

from memind_schemas.base import Record, Request
from memind_schemas.execution import ArtifactRef
from memind_schemas.fields import Count
from memind_schemas.plan.catalogue import Returns
from memind_schemas.plan.definitions import Field
from memind_schemas.plan.values import JsonObject

STORED_PREVIEW_CHARACTERS = 200


class StoredOutput(Request):
    """An output that its worker uploaded as the job's artifact. The artifact is an `Output`, in JSON."""

    artifact: ArtifactRef
    count: Count
    """How many items it has."""
    preview: Annotated[str, Meta(max_length=STORED_PREVIEW_CHARACTERS)] = ""
    """The beginning of the result, as text."""


class Output(Record, omit_defaults=True):
    items: tuple[JsonObject, ...] = ()
    artifact: str | None = None
    verdict: str | None = None
    """The handle that a branch or a select chose."""
    stored: StoredOutput | None = None
    """Set, instead of `items` or `artifact`, if the output is too large for the log."""


class OutputShape(Record, omit_defaults=True):
    """How a step's result becomes its node's output."""

    form: Literal[Returns, "record", "rows", "joined", "elements"]
    fields: tuple[Field, ...] = ()
    """What every item must have."""
    path: str = "value"
    """The field that text fills."""
