"""Error codes, their HTTP statuses, and the exceptions that report errors."""

from typing import Literal

from memind_schemas.base import Record

SETTING_PREFIX = "MEMIND_ORCHESTRATOR_"
"""The prefix of every environment variable. Error messages include it, so that a name can be copied as it is."""

Code = Literal[
    "invalid_request",
    "unauthorized",
    "forbidden",
    "not_found",
    "idempotency_conflict",
    "version_conflict",
    "run_not_terminal",
    "already_started",
    "in_doubt",
    "lease_lost",
    "stop_requested",
    "run_deleted",
    "cursor_expired",
    "too_large",
    "overloaded",
    "internal_error",
    "unavailable",
    "projection_lagging",
]

HTTP_STATUS: dict[Code, int] = {
    "invalid_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "idempotency_conflict": 409,
    "version_conflict": 409,
    "run_not_terminal": 409,
    "already_started": 409,
    "in_doubt": 409,
    "lease_lost": 409,
    "stop_requested": 409,
    "run_deleted": 410,
    "cursor_expired": 410,
    "too_large": 413,
    "overloaded": 429,
    "internal_error": 500,
    "unavailable": 503,
    "projection_lagging": 503,
}

TRANSIENT: frozenset[Code] = frozenset({"overloaded", "unavailable", "projection_lagging"})
"""Codes after which the same request may succeed later. Every command is safe to send again."""


class Problem(Record):
    """An error: a `code` for programs and a `message` for people."""

    code: Code
    message: str


class Failure(Record):
    """The reply to a request that failed."""

    error: Problem


class Refusal(Exception):
    """A request failed. `code` is for programs and `message` for people."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def failure(self) -> Failure:
        return Failure(Problem(self.code, self.message))


class SetupError(Exception):
    """A process cannot start or connect with its present configuration. The message says what to change."""
