"""What the catalogue says of a tool: its scopes and its sandbox."""

import pytest
from msgspec import UNSET
from msgspec.structs import replace

from memind_domain.plan import catalogue
from memind_domain.plan.authority import check_authority
from memind_domain.plan.catalogue import Catalogue
from memind_domain.plan.freeze.validation import validate_plan
from memind_domain.plan.views.prose import lines
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.catalogue import Tool, ToolSandbox, UpdateCatalogue, is_as_confined
from memind_schemas.plan.steps import NodeFailure
from tests.support import refused
from tests.unit.plan import given

PATHS = {"type": "object", "properties": {"paths": {"type": "array"}, "options": given.PATH}}
READ = Tool("read", arguments=PATHS, authority=(Claim("files", "{paths}", "read"),))
DOCS = {"capability": "files", "scope": "docs/*", "verb": "read"}


def reading(paths):
    return given.draft(given.call("a"), given.call("b", "read", {"paths": paths}, authority=[DOCS]))


def holding(tool):
    return Catalogue(given.CATALOGUE.tools | {tool.name: tool})


def validated(plan, tool=READ):
    return validate_plan(plan, holding(tool), given.CHECKS)


@pytest.mark.parametrize(
    "paths", [["docs/a", "docs/b"], ["docs/a", given.ref("a", "x")], given.ref("a", "x")]
)
def test_a_scope_over_a_list_freezes(paths):
    assert validated(reading(paths)).passed


def test_freeze_names_the_item_that_no_claim_covers():
    (issue,) = validated(reading(["docs/a", "secret"])).issues
    assert (issue.code, '"secret"' in issue.message) == ("missing_authority", True)


@pytest.mark.parametrize("paths", [["docs/a", "secret"], ["docs/a", "docs/../b"], ["docs/a", ["docs/b"]], []])
def test_each_item_is_checked_before_the_call(paths):
    check_authority(READ, {"paths": ["docs/a", "docs/b"]}, [Claim(**DOCS)])
    with pytest.raises(NodeFailure, match="outside_authority"):
        check_authority(READ, {"paths": paths}, [Claim(**DOCS)])


def test_a_scope_must_name_an_argument_of_the_tool():
    def update(scope, arguments=PATHS):
        tool = Tool("t", arguments=arguments, authority=(Claim("files", scope, "read"),))
        return catalogue.update(Catalogue(), UpdateCatalogue((tool,)), given.CHECKS)

    assert update("{options.path}/{paths.0}")
    assert update("{anything}", {"type": "object"})
    with refused("invalid_request", 'no argument "pth"; use one of options, paths'):
        update("{pth}")
    with refused("invalid_request", "use one of path"):
        update("{options.pth}")


def test_a_sandbox_is_as_confined_as_any_that_allows_more():
    ever_looser = [
        *map(ToolSandbox, (False, ("a",), ("a", "b"), True)),
        ToolSandbox(True, writable_git=True),
        UNSET,
    ]
    for rank, actual in enumerate(ever_looser):
        for approved_rank, approved in enumerate(ever_looser):
            assert is_as_confined(actual, approved) == (rank <= approved_rank)


def test_the_sandbox_is_shown_digested_and_may_later_be_tightened_but_not_loosened():
    plan, online = reading(["docs/a"]), replace(READ, sandbox=ToolSandbox(("example.com",)))
    approved = validated(plan, online)
    assert 'this workspace only and the hosts ["example.com"]' in "\n".join(lines(approved, "operator", None))
    assert approved.digest != validated(plan).digest
    assert catalogue.changed_tools(approved.content, holding(replace(READ, sandbox=ToolSandbox()))) == []
    assert catalogue.changed_tools(approved.content, holding(READ)) == ["read"]
