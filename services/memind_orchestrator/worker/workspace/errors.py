"""The ways in which an operation on a workspace or its copy can end early."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event
from typing import Literal

Code = Literal[
    "change_set_too_large",
    "database_open",
    "disk_full",
    "invalid_file_name",
    "journal_broken",
    "link_leaves_workspace",
    "protected_path",
    "unreadable_file",
    "workspace_conflict",
    "workspace_io_error",
    "workspace_unwritable",
]
RETRYABLE: frozenset[Code] = frozenset({"disk_full", "workspace_conflict", "workspace_io_error"})
DISK_FULL = frozenset({errno.ENOSPC, errno.EDQUOT})
DENIED = frozenset({errno.EACCES, errno.EPERM, errno.EROFS})


class WorkspaceError(Exception):
    """A failure that ends the attempt with `code`. The message names the cause and the path."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.retryable = code in RETRYABLE


class Stopped(Exception):
    """The caller set the `stop` event."""


def raise_if_set(stop: Event | None) -> None:
    if stop is not None and stop.is_set():
        raise Stopped


def from_os_error(error: OSError, action: str, if_denied: Code = "workspace_io_error") -> WorkspaceError:
    """`action` completes the sentence "cannot ..."."""
    code: Code = "workspace_io_error"
    if error.errno in DISK_FULL:
        code = "disk_full"
    elif error.errno in DENIED:
        code = if_denied
    return WorkspaceError(code, f"cannot {action}: {error.strerror or error}")


@contextmanager
def translate_os_errors(action: str, if_denied: Code = "workspace_io_error") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise from_os_error(error, action, if_denied) from error
