"""Workspace aliases, and the patterns with one `*` that stand for many of them."""

from collections.abc import Collection


def wildcard_text(pattern: str, alias: str) -> str | None:
    """The text that the `*` of `pattern` stands for in `alias`, if it matches. That is never empty."""
    prefix, star, suffix = pattern.partition("*")
    if star and len(alias) >= len(pattern) and alias.startswith(prefix) and alias.endswith(suffix):
        return alias[len(prefix) : len(alias) - len(suffix)]
    return None


def match(entries: Collection[str], alias: str) -> str | None:
    """The entry that covers `alias`: the alias itself if it is listed, or else the longest pattern."""
    if alias in entries:
        return alias
    matching = (entry for entry in entries if "*" in entry and wildcard_text(entry, alias))
    return max(matching, key=lambda pattern: (len(pattern), pattern), default=None)


def overlap(first: str, second: str) -> str | None:
    """The alias or pattern that stands for the aliases which both entries cover, if there are any."""
    candidates = [first, second]
    if "*" in first and "*" in second:
        prefixes, suffixes = zip(first.split("*", 1), second.split("*", 1), strict=True)
        candidates.append(f"{max(prefixes, key=len)}*{max(suffixes, key=len)}")
    return next((each for each in candidates if match([first], each) and match([second], each)), None)
