"""What the MCP server tells an agent about writing plans."""

from memind_domain.plan.forms import form_of
from memind_schemas.plan.definitions import DEFINITIONS, Reference
from memind_schemas.plan.verbs import VERBS

INSTRUCTIONS = """\
Stage your work as a plan: a graph of tool calls without cycles. A person reads and approves it, and only then does \
it run. You cannot approve or run it.

1. describe_format gives the kinds of node, their definitions and an example. Read it before you write a plan.
2. list_options gives the tenants, workspaces, executors, models and cells that you may name.
3. list_callable_tools searches the tools that a plan may call. list_templates gives ready-made plans.
4. submit_plan takes the whole plan. If it answers with errors, each says what to change: change them all, and \
submit the whole plan again under the same planId.

Later, plan_status says whether it was approved and how far it has run, get_plan gives its reviewers' remarks, and \
plan_results gives its outputs.
"""
"""Clients cut a server's instructions at about 2 kB, so the format itself comes from a tool."""

_RULES = """\
GRAPH. A plan has one node of kind entry. Node ids match [a-z0-9_]+. An edge is {id, from, to, handle}. Its handle is \
always (the default: on success), error, match or no_match (from a branch), case_LABEL (from a select) or default \
(which a select must have). A failure with no error edge halts the run. A node with two edges in runs once for each \
that fires. To wait for parallel arms, lead them to a join; lead a branch's arms to an ordinary node.

OUTPUTS. A node gives a list of items, each a record. A tool that returns text gives one item, with the text in the \
field `value`. If a tool lists `outputs`, those are its fields instead. A node that failed gives \
{error: {code, message}}.

REFERENCES. {"$ref": {"node": ID, "path": FIELD}} stands for an earlier node's output, anywhere in args, a prompt or a \
source. Add `select` if the node can give several items: "all" makes a list. {"$text": ["docs/", {"$ref": ...}]} joins \
literals and references into one text.

CALLS. Set replaySafe to the tool's own. Set onIndeterminate, for a worker that dies mid-call, to "retry" if it is \
replay-safe and otherwise to "halt". Copy each claim in the tool's `authority`, and replace {name} in its scope with \
that argument's value or, if the argument holds a reference, with the narrowest prefix followed by *.

LOOPS AND RETRIES. With "forEach": {"in": {"$ref": {"node": ID, "select": "all"}}, "maxItems": N}, a call is made for \
each element, which its args read as {"$ref": {"node": "$item", "path": FIELD}}. Its output is the items of all its \
calls. Give a replay-safe call "retry": {} to have it survive a passing error.

AGENTS. A node of kind agent gives `instruction` (text, or a $text) to the coding agent `executor`, from \
list_options. It may change any file, so use it only for what tools cannot do, and set maxCostUsd or maxTokens. Its \
changes are applied, uncommitted, if the workspace's checks pass; maxAttempts lets it try again with their output. It \
gives one untrusted item: {summary, filesChanged: [{path, change}], filesChangedCount, usage}.

TAINT. The entry's input, the results of untrusted tools, and whatever is computed from them cannot be a call's \
arguments or an agent's instruction until a validate node has checked them. It checks its source, or each element if \
that is a list, and gives only the listed fields. An element that is not a record is the field `value`. `pattern` is \
RE2 and must match in full; `under` is a folder, or "." for any relative path. The reviewer sees each constraint, so \
keep it narrow.

TRANSFORMS. With `format`, a transform reads any text. With no steps it gives an item for each JSON record, or \
{value} for each line. artifact_extract keeps the first group of each line that matches. Without `format`, the \
source is a call whose tool returns an artifact.

PREDICATES. `evaluator` is a cell from list_options. In structured, a predicate is {"path": "NODE.FIELD", "op": OP, \
"value": ...}, {"all": [...]}, {"any": [...]} or {"not": ...}, where OP is eq, ne, lt, lte, gt, gte, in or contains, \
or, with no value, truthy or exists. A select's predicate maps each of its cases to one of those. In jexl it is an \
expression such as "node.field == 'x'", and in lua a script such as "return ctx.node[1].json.field == 'x'".

REASON. `prompt` is a list of texts and references, `outputSchema` a JSON Schema of type object, and the plan's \
target names the model.
"""

EXAMPLE = """\
{"planId": "copy-title", "target": {"tenantId": "t1", "workspace": "site-a"}, "request": "Save the page's title",
 "nodes": [
  {"id": "start", "kind": "entry"},
  {"id": "page", "kind": "call", "definition": {"tool": "fetch", "replaySafe": true, "onIndeterminate": "retry"}},
  {"id": "data", "kind": "transform", "definition": {"source": {"$ref": {"node": "page", "path": "value"}},
   "format": "json"}},
  {"id": "checked", "kind": "validate", "definition": {"source": {"$ref": {"node": "data"}},
   "fields": {"slug": {"pattern": "[a-z-]{1,40}"}, "title": {"pattern": "[A-Za-z ]{1,80}"}}}},
  {"id": "save", "kind": "call", "definition": {"tool": "write", "replaySafe": false, "onIndeterminate": "halt",
   "args": {"path": {"$text": ["docs/", {"$ref": {"node": "checked", "path": "slug"}}, ".md"]},
            "text": {"$ref": {"node": "checked", "path": "title"}}},
   "authority": [{"capability": "files", "scope": "docs/*", "verb": "update"}]}}],
 "edges": [{"id": "e1", "from": "start", "to": "page"}, {"id": "e2", "from": "page", "to": "data"},
  {"id": "e3", "from": "data", "to": "checked"}, {"id": "e4", "from": "checked", "to": "save"}]}
"""


def format_guide() -> str:
    definitions = (f"{kind}: {form_of(definition)}" for kind, definition in DEFINITIONS.items())
    verbs = (f"{name} reads {verb.reads}: {form_of(verb.arguments)}" for name, verb in VERBS.items())
    return "\n".join(
        [
            _RULES,
            "DEFINITIONS, by kind of node. A key that ends in ? is optional.",
            *definitions,
            f"$ref: {form_of(Reference)}",
            "\nVERBS of a transform's steps, with their args.",
            *verbs,
            "\nEXAMPLE of submit_plan's arguments. Its two tools are made up.",
            EXAMPLE,
        ]
    )
