"""Runs a job's program in a sandbox, with resource limits, under a supervisor."""

import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from memind_orchestrator.worker.aliases import overlap
from memind_orchestrator.worker.assignment import LEASE_LAPSED, STOPPED, JobEnded, Result, job_failure
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.isolation import mounts, supervisor_process
from memind_orchestrator.worker.isolation.supervisor_pool import SupervisorLost, SupervisorPool
from memind_orchestrator.worker.settings import Limits, ProcessSettings
from memind_schemas.errors import SetupError

MIB = 1024 * 1024
MAX_LINE_BYTES = MIB
PATH = "/usr/local/bin:/usr/bin:/bin"
# bwrap itself, and the init process that it puts in the new namespace.
BUBBLEWRAP_GENERATIONS = 2


class Sandbox:
    """Makes launchers for a worker's process adapters, which share one pool of supervisors."""

    def __init__(self, confined: bool, data_directories: Sequence[Path]) -> None:
        self.supervisors = SupervisorPool()
        self._confined = confined
        self._data_directories = data_directories

    def prepare(self, program: str, settings: ProcessSettings) -> "Launcher":
        """Raises SetupError unless this machine can run `program` safely."""
        if sys.platform != "linux":
            raise SetupError("process adapters need Linux; run this worker in a container")
        if self._confined:
            return Launcher(
                self.supervisors,
                program,
                settings,
                self._bubblewrap(program, settings),
                self._data_directories,
            )
        for directory in self._data_directories:
            if os.access(directory, os.X_OK):
                raise SetupError(f"agents could read {directory}; keep it out of the worker's container")
        # Otherwise any process of the same user can read the worker's token from /proc.
        supervisor_process.prctl(supervisor_process.PR_SET_DUMPABLE, 0)
        return Launcher(self.supervisors, program, settings, [], self._data_directories)

    def _bubblewrap(self, program: str, settings: ProcessSettings) -> list[str]:
        advice = 'or set confinement = "container" if one already confines this worker'
        bwrap = shutil.which("bwrap")
        if bwrap is None:
            raise SetupError(f"bwrap was not found; install bubblewrap, {advice}")
        argv = [bwrap, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        argv += ["--share-net"] if settings.network else []
        argv += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
        # Run as root, the program would own the kernel's settings even without capabilities.
        argv += ["--ro-bind", "/proc/sys", "/proc/sys"] if os.getuid() == 0 else []
        for link in mounts.system_links():
            argv += ["--symlink", str(link.readlink()), str(link)]
        needed = [*mounts.system_paths(settings.network), *mounts.program_paths(Path(program))]
        for path in mounts.outermost([*needed, *settings.read_only]):
            for directory in self._data_directories:
                if overlap(path.resolve(), directory):
                    raise SetupError(f"{path} would show agents the data directory {directory}; move either")
            argv += ["--ro-bind", str(path), str(path)]
        trial = subprocess.run([*argv, "true"], env={"PATH": PATH}, capture_output=True, text=True)
        if trial.returncode != 0:
            raise SetupError(f"{trial.stderr.strip()}; allow user namespaces for bubblewrap, {advice}")
        return argv


class Launcher:
    """Runs one program in the sandbox, once for each job."""

    def __init__(
        self,
        supervisors: SupervisorPool,
        program: str,
        settings: ProcessSettings,
        bubblewrap: list[str],
        data_directories: Sequence[Path],
    ) -> None:
        self._data_directories = data_directories
        self._supervisors = supervisors
        self._program = program
        self._settings = settings
        self._bubblewrap = bubblewrap
        self._limits = _resource_limits(settings.limits)
        self._env = settings.env | {name: os.environ[name] for name in settings.secret_env}

    async def run(
        self,
        context: JobContext,
        arguments: Sequence[str],
        *,
        env: Mapping[str, str],
        on_line: Callable[[str], None] | None = None,
        cwd: Path | None = None,
        hidden: Sequence[str] = (),
    ) -> int:
        """The exit status, once every process is gone. Raises JobEnded after a stop or a lapsed lease.

        `hidden` names files and directories of the workspace that the program must find empty.
        """
        cwd = cwd or context.program_workspace
        masks = [argument for name in hidden for argument in self._hide(context, name)]
        wrapper = [*self._confine(context), *masks, "--remount-ro", "/", "--chdir", str(cwd), "--"]
        launch = {
            "argv": [*(wrapper if self._bubblewrap else []), self._program, *arguments],
            "wrappers": BUBBLEWRAP_GENERATIONS if self._bubblewrap else 0,
            "env": {"PATH": PATH, "HOME": str(context.home), "LANG": "C.UTF-8", **env, **self._env},
            "cwd": "/" if self._bubblewrap else str(cwd),
            "limits": self._limits,
            "scratch": str(context.scratch),
        }
        unfinished = b""

        def on_output(output: bytes) -> None:
            nonlocal unfinished
            context.log.write(output)
            if on_line is None:
                return
            *lines, unfinished = (unfinished + output).split(b"\n")
            unfinished = unfinished[:MAX_LINE_BYTES]
            for line in filter(None, lines):
                on_line(line.decode(errors="replace"))

        try:
            ending, status = await self._supervisors.run(launch, context.assignment, on_output)
        except SupervisorLost:
            # A sandbox dies with its supervisor. Without a sandbox, processes may have survived.
            lost = Result("failed", "guard_lost", retryable=True, confirmed_stopped=bool(self._bubblewrap))
            raise JobEnded(lost, "the job's supervisor process was killed") from None
        if ending == "fenced":
            raise JobEnded(LEASE_LAPSED, "killed, because the lease was not renewed in time")
        if ending == "stopped":
            raise JobEnded(STOPPED)
        return status

    def _confine(self, context: JobContext) -> list[str]:
        binds = [("--ro-bind", context.scratch, context.scratch), ("--bind", context.home, context.home)]
        git = context.workspace / ".git"
        # A link is left alone: mounting it would bring its target into the sandbox.
        protect_git = not self._settings.writable_git and git.exists() and not git.is_symlink()
        # The copy is shown at the workspace's own path, so virtual environments and absolute paths work.
        for place in dict.fromkeys([context.source, context.program_workspace]):
            binds.append(("--bind", context.workspace, place))
            if protect_git:
                binds.append(("--ro-bind", git, place / ".git"))
        for path in context.read_only:
            if any(overlap(path, directory) for directory in self._data_directories):
                raise job_failure("workspace_unavailable", f"{path} would show the agent the data directory")
            binds.append(("--ro-bind", path, path))
        return [*self._bubblewrap, *(str(word) for bind in binds for word in bind)]

    def _hide(self, context: JobContext, name: str) -> list[str]:
        path, shown = context.workspace / name, context.program_workspace / name
        if not context.workspace_has(name):
            return []
        if not self._bubblewrap or os.path.realpath(path) != str(path):
            raise untrusted_config(name)
        if path.is_dir():
            return ["--tmpfs", str(shown)]
        # An empty mapping, in YAML and JSON alike.
        blank = context.place(f"blank-{name.replace('/', '-')}", b"{}\n")
        return ["--ro-bind", str(blank), str(shown)]


def untrusted_config(name: str) -> JobEnded:
    return job_failure(
        "untrusted_workspace_config",
        f"the workspace's {name} can make the agent run commands; remove it, or set trust_workspace_config",
    )


def _resource_limits(limits: Limits) -> list[tuple[int, int]]:
    return [
        # Not RLIMIT_AS: Node, Go and the JVM reserve far more address space than they use.
        (resource.RLIMIT_DATA, limits.memory_mib * MIB),
        (resource.RLIMIT_FSIZE, limits.file_size_mib * MIB),
        (resource.RLIMIT_NOFILE, limits.open_files),
        (resource.RLIMIT_CPU, limits.cpu_seconds),
        (resource.RLIMIT_CORE, 0),
    ]
