"""A plan's digest: SHA-256 over RFC 8785 canonical JSON."""

import hashlib
import re

import msgspec
import rfc8785

from memind_schemas.codec import encode

_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_with_canonical_floats = msgspec.json.Decoder(float_hook=lambda text: msgspec.Raw(rfc8785.dumps(float(text))))
_ASTRAL_IN_KEY = re.compile(rb'[\xf0-\xf4](?:[^"\\\xf0-\xf4]|\\.)*+":')


def canonical(value: object) -> bytes:
    """Encode a value as RFC 8785 canonical JSON.

    The `rfc8785` package is pure Python and slow, so msgspec does the encoding. `rfc8785` is used only where
    the two differ: for floats, and for sorting keys that contain a character beyond U+FFFF.
    """
    encoded = encode(value)
    if _ASTRAL_IN_KEY.search(encoded):
        return rfc8785.dumps(msgspec.json.decode(encoded))
    return _encode_sorted(_with_canonical_floats.decode(encoded))


def digest_of(value: object) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()
