"""The base classes of every contract: `Record`, `Request` and `Event`."""

from typing import ClassVar, dataclass_transform

from msgspec import Struct, field


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Record(Struct, rename="camel", frozen=True, gc=False):
    """An immutable value. Decoding ignores unknown fields, so a later release can add fields to a reply."""


class Request(Record, forbid_unknown_fields=True):
    """A message from a caller. Unknown fields are refused, so that user content cannot arrive in a stray field."""


class Event(Record):
    """A fact in the log. A field named `private` is stored separately, and is left out of public reads."""

    TYPE: ClassVar[str]
    VERSION: ClassVar[int] = 1
