"""What a routing configuration does, and whether a change goes against the evidence. The CLI and console share it."""

from memind_domain.routing.decide import allows_handoff
from memind_domain.routing.state import RoutingConfig
from memind_schemas.canary import Verdict
from memind_schemas.runs import PLAN_RUN


def describe(config: RoutingConfig, kill_switch: bool) -> str:
    """What becomes of Portal's tasks, in a sentence. Plan runs are left out, since routing does not select them."""
    workflows = sorted(config.workflows - {PLAN_RUN})
    if kill_switch:
        return "Native runs every task, because the kill switch is on."
    if config.stopped:
        return "Native runs every task, because of the emergency stop."
    if config.mode == "off":
        return "Native runs every task, and none is observed."
    if not workflows:
        return "Native runs every task, because no workflow of tasks is listed."
    if config.mode == "shadow":
        return "Native runs every task, and the orchestrator observes."
    if not config.execution_enabled:
        return "Native runs every task, because execution is off."
    if not (users := _selected_users(config)):
        return "Native runs every task, because the canary selects no user."
    return f"Tasks of {users} are handed over in {', '.join(workflows)}, where the gates allow."


def widens(old: RoutingConfig, new: RoutingConfig) -> bool:
    """Whether `new` hands over some task that `old` does not."""
    if not allows_handoff(new):
        return False
    if not allows_handoff(old) or new.workflows - old.workflows:
        return True
    return _share(new) > _share(old) or (_share(old) < 100 and bool(new.users - old.users))


def objection(old: RoutingConfig, new: RoutingConfig, verdict: Verdict, explanation: str) -> str | None:
    """Why an admin should confirm the change: it hands more work over than the canary's verdict supports."""
    supported = verdict == "no_worse" or (verdict == "inconclusive" and not _needs_evidence(old, new))
    if supported or not widens(old, new):
        return None
    return f"The canary's verdict is {verdict} ({explanation})."


def _needs_evidence(old: RoutingConfig, new: RoutingConfig) -> bool:
    """Raising a canary's percentage needs evidence, and so does selecting everybody. Starting a canary does not."""
    return _share(new) > _share(old) and (_share(old) > 0 or _share(new) == 100)


def _share(config: RoutingConfig) -> int:
    """The percentage of users that the mode selects for handoff."""
    return {"active": 100, "canary": config.rollout_percent}.get(config.mode, 0)


def _selected_users(config: RoutingConfig) -> str:
    share, named = _share(config), len(config.users)
    if share == 100:
        return "all users"
    groups = [f"{share}% of users"] if share else []
    if named:
        groups.append(f"{named} named user{'s' if named > 1 else ''}")
    return " and ".join(groups)
