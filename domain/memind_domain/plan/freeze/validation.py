"""Runs every freeze check on a plan. It is slow, so it reads only immutable values and runs in a thread."""

from memind_domain.plan.authority import claims_of
from memind_domain.plan.catalogue import Catalogue
from memind_domain.plan.digest import digest_of
from memind_domain.plan.freeze.dataflow import check_references
from memind_domain.plan.freeze.draft import Draft, LibraryChecks
from memind_domain.plan.freeze.nodes import check_nodes
from memind_domain.plan.freeze.structure import check_structure
from memind_domain.plan.freeze.taint import check_taint
from memind_domain.plan.state import Plan, content_at
from memind_schemas.base import Record
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.content import Content
from memind_schemas.plan.issues import Issue


class Validation(Record):
    """The result of validating a plan: its issues, and the content, digest and claims that a freeze records."""

    content: Content
    digest: str
    authority_set: tuple[Claim, ...]
    issues: tuple[Issue, ...]
    draft: Draft
    """The parsed graph, kept so that the views need not parse it again."""

    @property
    def passed(self) -> bool:
        return all(issue.severity != "error" for issue in self.issues)


def validate_plan(
    plan: Plan, catalogue: Catalogue, checks: LibraryChecks, revision: int | None = None
) -> Validation:
    content, op_issues = content_at(plan, catalogue.tools, revision)
    draft = Draft(
        content.graph,
        {**catalogue.tools, **{tool.name: tool for tool in content.tools}},
        legacy=content.is_legacy,
    )
    check_structure(draft)
    check_nodes(draft, checks)
    check_references(draft, checks)
    check_taint(draft)
    claims = {
        claim
        for node, definition in draft.definitions.items()
        if node in draft.topology.reachable
        for claim in claims_of(definition)
    }
    return Validation(content, digest_of(content), tuple(sorted(claims)), (*draft.issues, *op_issues), draft)
