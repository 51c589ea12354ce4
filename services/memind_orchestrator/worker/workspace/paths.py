"""Paths relative to a workspace. They are strings joined by "/", and the workspace itself is ""."""

from collections.abc import Iterator

JOURNAL_PREFIX = ".memind-journal-"
UNAPPLIED_PREFIX = ".memind-unapplied-"


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return folder, name


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def ancestors(path: str) -> Iterator[str]:
    """The folders above `path`, innermost first, without the workspace itself."""
    while path := parent(path):
        yield path


def is_within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(folder + "/")


def is_reserved(name: str) -> bool:
    """Whether this names a folder that the worker itself keeps in a workspace."""
    return name.casefold().startswith((JOURNAL_PREFIX, UNAPPLIED_PREFIX))


def is_git(path: str) -> bool:
    """Whether `path` is a `.git` or lies in one. Case is ignored, as some file systems ignore it."""
    return "/.git/" in f"/{path.casefold()}/"


def is_git_object(path: str) -> bool:
    """Whether `path` lies in a repository's object store."""
    inside = f"/{path}".partition("/.git/")[2]
    return inside.startswith("objects/") or (inside.startswith("modules/") and "/objects/" in inside)
