"""The kit logs through the standard library, so that Portal decides where the lines go."""

import logging

log = logging.getLogger("memind_orchestrator.portal")


class DedupedWarning:
    """A warning about an operation that is retried. It is logged only when the cause changes."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._cause: str | None = None

    def log(self, error: Exception) -> None:
        if str(error) != self._cause:
            self._cause = str(error)
            log.warning("%s: %s", self._what, error)

    def clear(self) -> None:
        self._cause = None
