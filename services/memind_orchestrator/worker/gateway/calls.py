"""The record of one launch's model calls: what they used, what the model last said, and whether it failed."""

import asyncio
import math
from typing import NamedTuple

from memind_orchestrator.worker.assignment import JobEnded, Result
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.gateway.budget import Budget, Pricing
from memind_orchestrator.worker.gateway.replies import Reply, Tokens
from memind_schemas.results import Usage

CHARACTERS_PER_TOKEN = 3
"""Used to estimate usage. English has about four characters a token, so estimates tend to be high."""


class CallFailure(NamedTuple):
    result: Result
    explanation: str
    is_final: bool = False
    """No later call can succeed, so the job ends at once."""


class CallLedger:
    def __init__(
        self, context: JobContext, budget: Budget, pricing: Pricing | None, max_failed_calls: int
    ) -> None:
        self.budget = budget
        self.ended = asyncio.Event()
        """Set when the program must be killed. `ending` says why."""
        self.ending: JobEnded | None = None
        self.last_failure: CallFailure | None = None
        """The failure of the latest call only, since an agent may recover from an earlier one."""
        self._context = context
        self._pricing = pricing
        self._max_failed_calls = max_failed_calls
        self._failed_in_a_row = 0
        self._calls = 0
        context.usage = context.usage or Usage()

    def begin(self) -> int:
        """Count a new call, and return its number. Raises JobEnded if the job may make no more."""
        self._charge(Usage(), wants_more=True)
        if self.ending:
            raise self.ending
        self._calls += 1
        return self._calls

    def charge(self, reply: Reply, request_bytes: int) -> None:
        """Add a call's usage, or an estimate if none was reported: providers also bill a broken reply."""
        tokens = reply.tokens
        if tokens is None or not reply.complete:
            tokens = tokens or Tokens(math.ceil(request_bytes / CHARACTERS_PER_TOKEN), 0)
            generated = math.ceil(reply.generated_characters / CHARACTERS_PER_TOKEN)
            tokens = tokens._replace(output=max(tokens.output, generated))
            self._context.log.note(
                f"a model call reported no final usage; estimated {tokens.input} tokens in, {tokens.output} out"
            )
        cost = self._pricing(tokens) if self._pricing else None
        self._charge(Usage(tokens.input, tokens.output, cost), wants_more=False)

    def finish(self, call: int, text: str, failure: CallFailure | None) -> None:
        if call == self._calls:
            self.last_failure = failure
        if text.strip():
            self._context.summary = text
        self._failed_in_a_row = self._failed_in_a_row + 1 if failure else 0
        if failure is None:
            return
        self._context.log.note(failure.explanation)
        if failure.is_final:
            self._end(JobEnded(failure.result))
        elif self._failed_in_a_row >= self._max_failed_calls:
            self._end(JobEnded(failure.result, f"model calls that failed in a row: {self._failed_in_a_row}"))

    def _charge(self, usage: Usage, *, wants_more: bool) -> None:
        total = (self._context.usage or Usage()) + usage
        if total != self._context.usage:
            self._context.usage = total
            self._context.assignment.report_usage(total)
        try:
            self.budget.check(total, wants_more=wants_more)
        except JobEnded as ending:
            self._end(ending)

    def _end(self, ending: JobEnded) -> None:
        self.ending = self.ending or ending
        self.ended.set()
