"""Takes secrets out of whatever leaves the worker."""

import json
import re
from collections.abc import Iterable

# No longer than the shortest secret, so that redacting never pushes text past a bound.
MASK = b"[secret]"

# Each starts with a literal, which keeps a scan of megabytes fast.
KNOWN_SHAPES = [
    re.compile(shape)
    for shape in (
        # A key has a long unbroken run, or capitals among digits. A CSS class like `sk-fading-circle` has neither.
        rb"sk-(?<![\w-]sk-)(?=[\w-]{0,64}?[A-Za-z0-9]{20}|(?=[\w-]{0,64}?[A-Z])[\w-]{0,64}?\d)[\w-]{20,}",
        rb"gh[pousr]_[A-Za-z0-9]{30,}",
        rb"github_pat_\w{30,}",
        rb"AKIA[A-Z0-9]{16}",
        rb"AIza[\w-]{35}",
        rb"xox[abprs]-[\w-]{20,}",
    )
]
PRIVATE_KEY = re.compile(rb"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)((?:[^-]|-(?!----END)){0,8192})")
KEY_MATERIAL = re.compile(rb"(?!\+)[A-Za-z0-9+/=]{16,}")


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {
            spelling.encode(errors="surrogateescape")
            for secret in secrets
            for line in secret.splitlines()
            for spelling in (line.strip(), json.dumps(line.strip())[1:-1])
        }
        self._secrets = sorted((s for s in spellings if len(s) >= len(MASK)), key=len, reverse=True)
        self.margin = max([8192, *map(len, spellings)])
        """How many bytes to drop next to a cut, since a secret that is cut in two would not be recognised."""

    def redact(self, text: bytes) -> bytes:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        for shape in KNOWN_SHAPES:
            text = shape.sub(MASK, text)
        # Line by line, so that a diff keeps its shape.
        return PRIVATE_KEY.sub(lambda key: key[1] + KEY_MATERIAL.sub(MASK, key[2]), text)
