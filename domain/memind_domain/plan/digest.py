"""A plan's fingerprint: SHA-256 over RFC 8785 canonical JSON."""

import hashlib
import re

import msgspec
import rfc8785

from memind_schemas.codec import encode

_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_with_canonical_floats = msgspec.json.Decoder(float_hook=lambda text: msgspec.Raw(rfc8785.dumps(float(text))))
_ASTRAL_IN_KEY = re.compile(rb'[\xf0-\xf4](?:[^"\\\xf0-\xf4]|\\.)*+":')


def canonical(value: object) -> bytes:
    """`rfc8785` is pure Python, so msgspec writes whatever the two write alike.

    They differ in how they spell floats, and in how keys beyond U+FFFF sort.
    """
    encoded = encode(value)
    if _ASTRAL_IN_KEY.search(encoded):
        return rfc8785.dumps(msgspec.json.decode(encoded))
    return _encode_sorted(_with_canonical_floats.decode(encoded))


def digest_of(value: object) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()
