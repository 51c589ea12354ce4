"""Reads the entries of a git index file, as gitformat-index(5) describes them."""

import struct
from collections.abc import Iterator

HEADER = struct.Struct(">4sII")
MODE = slice(24, 28)
STATUS_BYTES = 40
OBJECT_ID_SIZES = (20, 32)  # SHA-1 and SHA-256
EXTENDED_FLAG = 0x40
NAME_LENGTH_MASK = 0xFFF
MAX_BYTES = 256 * 1024 * 1024


def entries(index: bytes, id_size: int) -> Iterator[tuple[bytes, bytes]]:
    """Each entry's path, and its mode, object id and flags. The cached file status is left out.

    Raises ValueError unless this is a whole index with object ids of that size. A split index is not whole.
    """
    try:
        signature, version, count = HEADER.unpack_from(index)
        if signature != b"DIRC" or version not in (2, 3, 4):
            raise ValueError("not a git index")
        start, name = HEADER.size, b""
        for _ in range(count):
            flags_at = start + STATUS_BYTES + id_size
            name_at = flags_at + (4 if index[flags_at] & EXTENDED_FLAG else 2)
            staged = index[start + MODE.start : start + MODE.stop] + index[start + STATUS_BYTES : name_at]
            if version == 4:
                dropped, name_at = _varint(index, name_at)
                end = index.index(b"\0", name_at)
                name, start = name[: len(name) - dropped] + index[name_at:end], end + 1
            else:
                end = index.index(b"\0", name_at)
                name, start = index[name_at:end], start + ((end - start + 8) & ~7)
            stated_length = (index[flags_at] << 8 | index[flags_at + 1]) & NAME_LENGTH_MASK
            if not name or stated_length != min(len(name), NAME_LENGTH_MASK):
                raise ValueError("an entry's name does not have its stated length")
            yield name, staged
        if index.startswith(b"link", start):
            raise ValueError("a split index")
    except (IndexError, struct.error) as error:
        raise ValueError("a truncated index") from error


def without_cached_status(index: bytes) -> bytes:
    """What is staged, in a form that a refresh does not alter. An index that cannot be read is returned as is."""
    for id_size in OBJECT_ID_SIZES:
        staged = bytearray()
        try:
            for name, details in entries(index, id_size):
                staged += details + name + b"\0"
        except ValueError:
            continue
        return bytes(staged)
    return index


def tracked_paths(index: bytes) -> set[bytes]:
    """The paths that git tracks, or none if the index cannot be read."""
    for id_size in OBJECT_ID_SIZES:
        try:
            return {name for name, _ in entries(index, id_size)}
        except ValueError:
            continue
    return set()


def _varint(index: bytes, at: int) -> tuple[int, int]:
    value = index[at] & 0x7F
    for end in range(at + 1, at + 9):
        if not index[end - 1] & 0x80:
            return value, end
        value = (value + 1) << 7 | index[end] & 0x7F
    raise ValueError("a number is too long")
