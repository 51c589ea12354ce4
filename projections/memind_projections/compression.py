"""How a read model stores its snapshots. PostgreSQL itself only compresses rows of over 2 kB."""

import zstandard


class Uncompressed:
    def pack(self, snapshot: bytes) -> bytes:
        return snapshot

    def unpack(self, stored: bytes) -> bytes:
        return stored

    def holds_the_same(self, one: bytes, other: bytes) -> bool:
        return one == other


class Compressed:
    """Zstandard with a typical snapshot as its dictionary. One object must stay on one thread.

    The dictionary need not list every field. A change to it needs a new `version` of the projection.
    """

    def __init__(self, typical: bytes) -> None:
        dictionary = zstandard.ZstdCompressionDict(typical, zstandard.DICT_TYPE_RAWCONTENT)
        self.pack = zstandard.ZstdCompressor(-1, dictionary).compress
        self.unpack = zstandard.ZstdDecompressor(dictionary).decompress

    def holds_the_same(self, one: bytes, other: bytes) -> bool:
        """Another release of Zstandard may compress the same snapshot to other bytes."""
        try:
            return self.unpack(one) == self.unpack(other)
        except zstandard.ZstdError:
            return False
