"""The verdict on a Page Data validation observation."""

from collections import Counter
from collections.abc import Sequence

from memind_schemas.errors import Refusal
from memind_schemas.validation import Check, ObserveValidation, Validation, Verdict


def verdict(checks: Sequence[Check]) -> Verdict:
    if any(check.status == "failed" for check in checks):
        return "failed"
    if any(check.status == "skipped" and check.required for check in checks):
        return "inconclusive"
    return "passed" if any(check.status == "passed" for check in checks) else "inconclusive"


def judge(observation: ObserveValidation) -> Validation:
    for check_id, times in Counter(check.id for check in observation.checks).items():
        if times > 1:
            raise Refusal("invalid_request", f'checks: "{check_id}" is listed {times} times; list it once')
    return Validation(
        observation_id=observation.observation_id,
        verdict=verdict(observation.checks),
        checks=observation.checks,
        page_count=observation.page_count,
        publication_count=observation.publication_count,
    )
