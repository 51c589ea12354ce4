"""What can be wrong with a plan, and why a command on one can be refused."""

from typing import Literal

from memind_schemas.base import Record
from memind_schemas.errors import Code, Refusal

IssueCode = Literal[
    "no_entry",
    "multiple_entries",
    "entry_has_incoming",
    "cycle",
    "unreachable_node",
    "unreachable_call",
    "invalid_node_id",
    "invalid_edge_id",
    "duplicate_edge_id",
    "invalid_handle",
    "select_missing_default",
    "join_no_fork",
    "join_not_diamond",
    "nested_join",
    "join_reconvergence",
    "bound_exceeded",
    "invalid_definition",
    "unencodable_value",
    "scaffold_placeholder",
    "invalid_reference",
    "missing_reference",
    "reference_not_ancestor",
    "reference_without_output",
    "undeclared_field",
    "first_last_across_join",
    "ambiguous_reference",
    "unknown_branch",
    "tainted_call_arg",
    "unknown_tool",
    "invalid_arguments",
    "missing_replay_safe",
    "missing_on_indeterminate",
    "retry_unsafe_repeat",
    "replay_safe_not_granted",
    "declassification_not_granted",
    "output_not_in_catalogue",
    "media_feeds_fields",
    "missing_authority",
    "unneeded_authority",
    "missing_model",
    "invalid_output_schema",
    "transform_source_not_call",
    "transform_undeclared_tool",
    "transform_source_not_artifact",
    "transform_unknown_step",
    "transform_step_args",
    "invalid_constraint",
    "unwired_evaluator",
    "evaluator_error",
    "dangling_edge",
    "unknown_node",
    "join_starves",
    "may_exhaust_budget",
]


class Issue(Record, omit_defaults=True):
    """An error stops a freeze; a warning does not. The message says what to do."""

    code: IssueCode
    severity: Literal["error", "warning"]
    message: str
    node: str | None = None
    edge: str | None = None


REFUSALS: dict[str, Code] = {
    "duplicate_id": "idempotency_conflict",
    "duplicate_op": "idempotency_conflict",
    "run_already_claimed": "already_started",
    "not_editable": "version_conflict",
    "not_executable": "version_conflict",
    "already_reviewed": "version_conflict",
    "approval_expired": "version_conflict",
    "own_plan": "forbidden",
    "illegal_transition": "version_conflict",
    "revision_moved": "version_conflict",
    "digest_mismatch": "version_conflict",
    "catalogue_changed": "version_conflict",
    "gate_closed": "version_conflict",
    "nothing_to_resolve": "version_conflict",
    "run_not_found": "not_found",
    "source_missing": "not_found",
    "unknown_revision": "not_found",
    "unknown_template": "not_found",
    "unknown_name": "not_found",
    "invalid_input": "invalid_request",
    "invalid_args": "invalid_request",
    "invalid_tool": "invalid_request",
    "unknown_tool": "invalid_request",
    "unknown_param": "invalid_request",
    "param_not_declassified": "invalid_request",
}


class PlanRefusal(Refusal):
    """A refusal with a reason more specific than its code. The message begins with that reason."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(REFUSALS[reason], f"{reason}: {message}")
        self.reason = reason
