"""The TypeScript kit decides as the domain does."""

import json
import subprocess
from itertools import product

import msgspec

from memind_domain import routing
from memind_schemas.routing import SetRouting
from tests.unit.fake_engine import given

PROGRAM = """
const rules = require("./dist/portal/routing.js");
const cases = JSON.parse(require("node:fs").readFileSync(0));
console.log(JSON.stringify(cases.map(([snapshot, workflow, userId]) => {
  const [routing, task] = [rules.routingOf(snapshot, false), { workflow, userId }];
  const { candidateEngine, reason } = rules.decide(routing, task);
  const answers = [rules.isRecorded, rules.isShadowed, rules.isOffered].map((rule) => rule(routing, task));
  return [candidateEngine === "orchestrator", reason, rules.userBucket(workflow, userId), ...answers];
})));
"""
BOTH = (False, True)


def test_every_routing_rule_agrees_with_the_domain(node_package):
    cases, expected = [], []
    for mode, killed, stopped, enabled, listed, workflow, user in product(
        ["off", "shadow", "canary", "active"],
        *(BOTH, BOTH, BOTH),
        ["code-run-v1", "chat"],
        ["code-run-v1", "chat"],
        ["a", "u1", "u2", "用户-7", "🙂"],
    ):
        state = given().when(SetRouting(0, mode, (listed,), ("a",), 50, enabled))
        state = msgspec.structs.replace(state, kill_switch=killed, stopped=stopped)
        config = routing.config_of(state)
        selected, reason = routing.nominate(config, killed, workflow, user)
        cases.append([state, workflow, user])
        expected.append(
            [
                *(selected, reason, routing.bucket(workflow, user)),
                routing.records_decision(config, killed, workflow),
                routing.is_shadowed(config, killed, workflow),
                selected and routing.allows_handoff(config),
            ]
        )
    assert len({reason for _, reason, *_ in expected}) == 8
    argv = ["node", "-e", PROGRAM]
    printed = subprocess.check_output(argv, input=msgspec.json.encode(cases), cwd=node_package)
    assert json.loads(printed) == expected
