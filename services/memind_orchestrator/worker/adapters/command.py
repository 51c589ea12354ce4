"""Runs the program that the operator listed, with the instruction in a file."""

import os

from memind_orchestrator.worker.assignment import SUCCEEDED, Result
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.isolation.sandbox import Sandbox
from memind_orchestrator.worker.settings import Argv, ModelSettings


class CommandSettings(ModelSettings):
    runs_in_sandbox = True

    argv: Argv


class Command:
    Settings = CommandSettings
    fenced = True

    def __init__(self, settings: CommandSettings, sandbox: Sandbox) -> None:
        program, *self._arguments = settings.argv
        self._launcher = sandbox.prepare(program, settings)

    async def run(self, context: JobContext) -> Result:
        job = context.assignment
        env = {
            "MEMIND_JOB_ID": job.job_id,
            "MEMIND_JOB_ATTEMPT": str(job.attempt),
            "MEMIND_JOB_INSTRUCTION_FILE": str(context.place("instruction.txt", job.instruction.encode())),
        }
        if job.feedback:
            env["MEMIND_JOB_FEEDBACK_FILE"] = str(context.place("feedback.txt", job.feedback.encode()))
        if inputs := context.place_inputs():
            env["MEMIND_JOB_INPUTS_DIR"] = str(inputs[0].parent)
        status = await self._launcher.run(context, self._arguments, env=env, on_line=context.progress)
        if status == 0:
            return SUCCEEDED
        context.log.note(f"exit status {status}")
        return Result("failed", "command_failed", retryable=status == os.EX_TEMPFAIL)
