"""A supervised child process of the local stack."""

import asyncio
import ctypes
import os
import pwd
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from memind_orchestrator.runtime.process import log
from memind_schemas.errors import SetupError

_PR_SET_PDEATHSIG = 1
_STOP_SECONDS = 15
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0


@dataclass
class ChildProcess:
    """A child process that can be restarted. On Linux it also stops if this process is killed."""

    name: str
    argv: Sequence[str | Path]
    environment: Mapping[str, str]
    log_file: Path | None = None
    """Where its output goes. By default, this process's standard error."""
    stop_signal: signal.Signals = signal.SIGTERM
    user: pwd.struct_passwd | None = None
    descriptors: Sequence[int] = ()
    _process: asyncio.subprocess.Process = field(init=False, repr=False)

    async def start(self) -> None:
        with self.log_file.open("ab") if self.log_file else nullcontext(sys.stderr) as output:
            self._process = await asyncio.create_subprocess_exec(
                *self.argv,
                env=self.environment,
                cwd="/" if self.user else None,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                user=self.user and self.user.pw_uid,
                group=self.user and self.user.pw_gid,
                extra_groups=self.user and [],
                pass_fds=self.descriptors,
                start_new_session=True,  # Ctrl-C reaches only the parent, which stops children in order
                preexec_fn=self._stop_with_parent if sys.platform == "linux" else None,
            )

    def _stop_with_parent(self) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, self.stop_signal)

    async def run_to_completion(self) -> None:
        """Run it once, and raise `SetupError` if it fails."""
        await self.start()
        try:
            if await self._process.wait():
                raise self._failure()
        finally:
            await self.stop()

    async def raise_on_exit(self) -> None:
        """Raise `SetupError` when it exits. Used during start-up, when an exit usually means a bad configuration."""
        await self._process.wait()
        raise self._failure()

    async def restart_on_exit(self) -> None:
        """Restart it whenever it exits, with exponential backoff."""
        pause = _FIRST_PAUSE
        while True:
            started = time.monotonic()
            log.warning("child_exited", child=self.name, status=await self._process.wait())
            pause = _FIRST_PAUSE if time.monotonic() - started > _LONGEST_PAUSE else 2 * pause
            await asyncio.sleep(min(pause, _LONGEST_PAUSE))
            await self.start()

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()

    async def stop(self) -> None:
        with suppress(ProcessLookupError):
            self._process.send_signal(self.stop_signal)
            self._process.send_signal(signal.SIGCONT)
        try:
            await asyncio.wait_for(self._process.wait(), _STOP_SECONDS)
        except TimeoutError:
            log.warning("child_killed", child=self.name)
            os.killpg(self._process.pid, signal.SIGKILL)
            await self._process.wait()

    def _failure(self) -> SetupError:
        message = f"{self.name} exited with status {self._process.returncode}"
        if self.log_file:
            last_lines = self.log_file.read_text(errors="replace").splitlines()[-5:]
            message = "\n".join([f"{message}; {self.log_file} ends with:", *last_lines])
        return SetupError(message)
