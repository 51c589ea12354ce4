"""Takes secrets out of whatever leaves the worker."""

import json
import re
import string
from collections.abc import Iterable, Iterator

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
_KEY_ALPHABET = f"{string.ascii_letters}{string.digits}+/=".encode()
_LONGEST_KEY_BYTES = 8192 + 64  # what `PRIVATE_KEY` can match, with its header

# How each of `KNOWN_SHAPES` begins, and within how many bytes it has matched or failed to.
_TOKEN_PREFIXES = (
    *(b"sk-", b"github_pat_", b"AKIA", b"AIza"),
    *(b"gh%c_" % kind for kind in b"pousr"),
    *(b"xox%c-" % kind for kind in b"abprs"),
)
_TOKEN_DECIDED_BYTES = 96
_UNFINISHED_TOKEN = re.compile(rb"(?:%b)(?<![\w-]sk-)[\w-]*\Z" % b"|".join(_TOKEN_PREFIXES))
_SHOWN_AFTER_PAUSE = 3


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {
            spelling.encode(errors="surrogateescape")
            for secret in secrets
            for line in secret.splitlines()
            for spelling in (line.strip(), json.dumps(line.strip())[1:-1])
        }
        self._secrets = [spelling for spelling in spellings if len(spelling) >= len(MASK)]
        self._patterns = [*(re.compile(re.escape(secret)) for secret in self._secrets), *KNOWN_SHAPES]
        self.margin = max([_LONGEST_KEY_BYTES, *map(len, spellings)])
        """How many bytes to drop next to a cut, since a secret that is cut in two would not be recognised."""

    def redact(self, text: bytes) -> bytes:
        parts, position = [], 0
        for start, end in self.spans(text):
            parts.append(text[position:start])
            position = end
        return MASK.join([*parts, text[position:]])

    def spans(self, text: bytes) -> Iterator[tuple[int, int]]:
        """The start and end of each secret, in order. Secrets that overlap count as one."""
        found = [match.span() for pattern in self._patterns for match in pattern.finditer(text)]
        for key in PRIVATE_KEY.finditer(text):  # line by line, so that a diff keeps its shape
            found += (match.span() for match in KEY_MATERIAL.finditer(text, *key.span(2)))
        start = end = 0
        for next_start, next_end in sorted(found):
            if next_start >= end:
                if end:
                    yield start, end
                start = next_start
            end = max(end, next_end)
        if end:
            yield start, end

    def undecided_from(self, text: bytes, *, paused: bool) -> int:
        """The index from which `text` could be the start of a secret, or `len(text)` if there is none.

        When the writer has `paused`, a last word is not held back for a letter or two that it shares with a secret.
        """
        starts = [len(text)]
        shortest = _SHOWN_AFTER_PAUSE + 1 if paused else 1
        for secret in self._secrets if paused else (*self._secrets, *_TOKEN_PREFIXES):
            start = text.find(secret[:shortest], max(len(text) - len(secret) + 1, 0))
            while start >= 0 and not secret.startswith(text[start:]):
                start = text.find(secret[:shortest], start + 1)
            if start >= 0:
                starts.append(start)
        if token := _UNFINISHED_TOKEN.search(text, max(len(text) - _TOKEN_DECIDED_BYTES, 0)):
            starts.append(token.start())
        if any(key.end() == len(text) for key in PRIVATE_KEY.finditer(text)):
            starts.append(len(text.rstrip(_KEY_ALPHABET)))
        return min(starts)


class StreamRedactor:
    """Redacts text that arrives in parts, wherever the parts divide a secret."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._text = b""
        """The end of what was already returned, as context, and then what is held back."""
        self._returned = 0
        self._masked_until = 0

    def feed(self, part: bytes, *, last: bool = False) -> bytes:
        """Return as much more redacted text as is safe. An empty `part` says that the writer has paused."""
        text, position = self._text + part, self._returned
        if position == len(text):
            return b""
        limit = len(text) if last else self._redactor.undecided_from(text, paused=not part)
        redacted = bytearray()
        for start, end in self._redactor.spans(text):
            if end > position and start < max(limit, position):
                if start >= self._masked_until:  # otherwise it continues a secret that already has its mask
                    redacted += text[position:start] + MASK
                position = self._masked_until = end
        redacted += text[position:limit]
        position = max(position, limit)
        forgotten = max(position - self._redactor.margin, 0)
        self._text, self._returned = text[forgotten:], position - forgotten
        self._masked_until -= forgotten
        return bytes(redacted)
