"""What model calls cost, and the caps on a job's spending."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from memind_orchestrator.worker.assignment import Assignment, job_failure
from memind_orchestrator.worker.gateway.replies import Tokens
from memind_orchestrator.worker.settings import ModelSettings, Price
from memind_schemas.results import Usage

Pricing = Callable[[Tokens], float]
"""The cost of a call, in US dollars."""


def find_pricing(settings: ModelSettings) -> Pricing | None:
    """The operator's price, or else the list price in genai-prices' bundled data. None if neither is known."""
    if settings.price:
        return _operator_pricing(settings.price)
    import genai_prices  # imported late: it takes a third of a second

    model = settings.endpoint()

    def at_its_address(tokens: Tokens) -> float:
        return float(
            genai_prices.calc_price(usage(tokens), model.name, provider_api_url=model.base_url).total_price
        )

    def at_its_provider(tokens: Tokens) -> float:
        return float(
            genai_prices.calc_price(usage(tokens), model.name, provider_id=model.provider).total_price
        )

    def usage(tokens: Tokens) -> genai_prices.Usage:
        return genai_prices.Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
            cache_write_1h_tokens=tokens.cache_write_1h,
        )

    for pricing in (at_its_address, at_its_provider):
        with suppress(LookupError):
            # An entry without token prices also costs zero. Treat its price as unknown, not as free.
            if pricing(Tokens(1000, 1000)) > 0:
                return pricing
    return None


def _operator_pricing(price: Price) -> Pricing:
    def cost(tokens: Tokens) -> float:
        millionths = (
            (tokens.input - tokens.cache_read - tokens.cache_write) * price.input
            + tokens.cache_read * (price.input if price.cache_read is None else price.cache_read)
            + tokens.cache_write * (price.input if price.cache_write is None else price.cache_write)
            + tokens.output * price.output
        )
        return millionths / 1e6

    return cost


@dataclass(frozen=True, slots=True)
class Budget:
    """A job's caps on tokens and cost, which apply to all of its attempts together."""

    max_tokens: int | None
    max_cost_usd: float | None
    earlier: Usage
    """What earlier attempts used."""

    @classmethod
    def of(cls, assignment: Assignment, settings: ModelSettings) -> "Budget":
        return cls(
            assignment.max_tokens or settings.max_tokens,
            assignment.max_cost_usd or settings.max_cost_usd,
            assignment.earlier_usage or Usage(),
        )

    @property
    def is_capped(self) -> bool:
        return self.max_tokens is not None or self.max_cost_usd is not None

    def check_start(self, pricing: Pricing | None) -> None:
        """Raises JobEnded if the caps cannot be enforced, or earlier attempts have used them up."""
        if self.max_cost_usd is not None and (pricing is None or self.earlier.cost_usd is None):
            raise job_failure(
                "price_unknown",
                "the job has a cost cap, but the model's price is unknown; set `price` in the adapter's table",
            )
        self.check(Usage(), wants_more=True)

    def check(self, attempt: Usage, *, wants_more: bool) -> None:
        """Raises JobEnded if a cap is passed, or if it is reached and the agent wants another call."""
        used = self.earlier + attempt
        for amount, cap, unit in (
            (used.input_tokens + used.output_tokens, self.max_tokens, "tokens"),
            (used.cost_usd or 0, self.max_cost_usd, "US dollars"),
        ):
            if cap is not None and (amount > cap or (wants_more and amount == cap)):
                raise job_failure(
                    "budget_exceeded", f"the job has used {amount:.10g} {unit}; its cap is {cap:.10g}"
                )
