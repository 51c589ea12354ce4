"""Reads a plan, a catalogue or a run's input from a YAML or JSON file."""

from typing import BinaryIO, TypeVar

from memind_schemas.fields import MAX_MESSAGE_BYTES

T = TypeVar("T")


def read(file: BinaryIO, kind: type[T]) -> T:
    from memind_schemas.plan.files import parse_file

    return parse_file(file.read(MAX_MESSAGE_BYTES + 1), kind)
