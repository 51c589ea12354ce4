"""The wording and defaults that the console shares with the CLI. A page gets them with its session."""

from typing import get_args

from msgspec import structs

from memind_domain.plan.execution.progress import HALTS
from memind_orchestrator.wording.reasons import REASONS
from memind_schemas.gates import LIMIT_DESCRIPTIONS, GateSettings
from memind_schemas.rollout import DEFAULT_MIN_STEP_MS, DEFAULT_STEPS, PAUSED_BY
from memind_schemas.routing import RESTORE_CAUSES, Mode

VOCABULARY = {
    "modes": get_args(Mode),
    "gateLimits": {
        field.encode_name: LIMIT_DESCRIPTIONS[field.name]
        for field in structs.fields(GateSettings)
        if field.name in LIMIT_DESCRIPTIONS
    },
    "halts": HALTS,
    "reasons": REASONS,
    "pausedBy": PAUSED_BY,
    "restoreCauses": RESTORE_CAUSES,
    "rolloutDefaults": {"steps": DEFAULT_STEPS, "minStepMs": DEFAULT_MIN_STEP_MS},
}
