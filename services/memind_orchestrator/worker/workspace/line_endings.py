"""Undoes an agent's conversion of a file's line endings. Aider, for one, writes every line with LF."""

from collections import defaultdict, deque

LF, CRLF = b"\n", b"\r\n"


def restore(old: bytes, new: bytes) -> bytes:
    """`new` with the line endings of `old`, if all of its lines end alike and some of the old ones did not."""
    old_endings, new_endings = _count(old), _count(new)
    used = [ending for ending, count in new_endings.items() if count]
    if len(used) != 1 or old_endings[used[0]] == sum(old_endings.values()):
        return new
    # A line that was there keeps its own ending, and a new line gets the commoner one.
    commoner = max(old_endings, key=old_endings.__getitem__)
    if old_endings[used[0]] == 0:
        return new.replace(used[0], commoner)
    endings: defaultdict[bytes, deque[bytes]] = defaultdict(deque)
    for line in old.split(LF)[:-1]:
        endings[line.removesuffix(b"\r")].append(CRLF if line.endswith(b"\r") else LF)
    *lines, unterminated = new.split(used[0])
    restored = (line + (endings[line].popleft() if endings.get(line) else commoner) for line in lines)
    return b"".join(restored) + unterminated


def _count(text: bytes) -> dict[bytes, int]:
    crlf = text.count(CRLF)
    return {LF: text.count(LF) - crlf, CRLF: crlf}
