"""The three kinds of struct that every contract is built from."""

from typing import ClassVar, dataclass_transform

from msgspec import Struct, field


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Record(Struct, rename="camel", frozen=True, gc=False):
    """An immutable value. Readers skip fields they do not know, so a reply can grow."""


class Request(Record, forbid_unknown_fields=True):
    """What a caller sends. It is closed, so user content cannot slip across in a stray field."""


class Event(Record):
    """A fact in the log. A field named `private` is stored apart, and only the engine reads it."""

    TYPE: ClassVar[str]
    VERSION: ClassVar[int] = 1
