"""Compresses small snapshots, which PostgreSQL stores as they are: it only compresses rows of over 2 kB."""

import zstandard


class Compressor:
    """Zstandard with a typical snapshot as its dictionary. One object must stay on one thread."""

    def __init__(self, typical: bytes) -> None:
        dictionary = zstandard.ZstdCompressionDict(typical, zstandard.DICT_TYPE_RAWCONTENT)
        self.compress = zstandard.ZstdCompressor(-1, dictionary).compress
        self.decompress = zstandard.ZstdDecompressor(dictionary).decompress

    def holds_the_same(self, one: bytes, other: bytes) -> bool:
        try:
            return self.decompress(one) == self.decompress(other)
        except zstandard.ZstdError:
            return False
