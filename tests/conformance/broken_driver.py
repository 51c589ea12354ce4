"""The Python kit's driver, with the fault that its argument names put into the kit."""

import sys

import python_driver

from memind_orchestrator.portal import handoff, observer, spool, task, validation_gate

settle = handoff.settle


async def settle_for_native_when_in_doubt(client, task, *, withdraw):
    try:
        return await settle(client, task, withdraw=withdraw)
    except handoff.HandoffInDoubt:
        return handoff.Settlement(None, 0, handoff.Decision("native", "native", True, False, "declined"))


match sys.argv[1]:
    case "runs_natively_when_in_doubt":
        handoff.settle = settle_for_native_when_in_doubt
    case "hides_overflow":
        observer.Observer._skip = lambda self, task, bucket, cause: None
    case "forgets_crashes":
        spool.Spool._lock_orphans = lambda self, directory: ()
    case "sends_the_user_id":
        task.Task.observation = lambda self, version, run_id=None: task.StartRun.observing(
            self.run_id, self.task_type, request_id=self.user_id, config_version=version
        )
    case "clears_unless_failed":
        validation_gate.Clearance.__bool__ = lambda self: self.outcome != "failed"
    case unknown:
        sys.exit(f"no such fault: {unknown}")

python_driver.main()
