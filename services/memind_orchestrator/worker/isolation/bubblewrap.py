"""Builds the bubblewrap command line that confines one adapter's program."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from memind_orchestrator.worker.aliases import overlap
from memind_orchestrator.worker.assignment import JobEnded, job_failure
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.isolation import etc, listener_process, mounts
from memind_orchestrator.worker.settings import ProcessSettings
from memind_schemas.errors import SetupError

GENERATIONS = 2
"""How many processes are above the program: bwrap itself, and its init process in the new namespace."""
_ADVICE = 'or set confinement = "container" if one already confines this worker'


class Bubblewrap:
    def __init__(
        self,
        program: str,
        settings: ProcessSettings,
        ports: Sequence[int],
        data_directories: Sequence[Path],
        etc_cache: Path,
    ) -> None:
        """Raises SetupError if bwrap fails here. `ports` are opened for the gateway before the program starts."""
        bwrap = shutil.which("bwrap")
        if bwrap is None:
            raise SetupError(f"bwrap was not found; install bubblewrap, {_ADVICE}")
        self._settings = settings
        self._data_directories = data_directories
        self._etc_cache = etc_cache
        self._listener: list[str] = []
        paths = [*mounts.system_paths(), *mounts.program_paths(Path(program)), *settings.read_only]
        if settings.network is True:
            paths += [path for path in etc.NAME_SERVICE if path.exists()]
        if ports:
            python = Path(sys.executable).resolve()
            paths += [Path(sys.base_prefix).resolve(), python]
            source = Path(listener_process.__file__).read_text()
            self._listener = [str(python), "-I", "-S", "-c", source, ",".join(map(str, ports))]
        self._shown = mounts.outermost(paths)
        for path in self._shown:
            for directory in data_directories:
                if overlap(path.resolve(), directory):
                    raise SetupError(f"{path} would show agents the data directory {directory}; move either")
        # A tmpfs is memory. Bubblewrap can limit its size since 0.7.
        can_limit = "--size" in subprocess.run([bwrap, "--help"], capture_output=True, text=True).stdout
        self._tmpfs = [*(["--size", str(settings.limits.memory_mib << 20)] if can_limit else []), "--tmpfs"]
        try:
            self._etc = self._build_etc()
        except OSError as error:
            raise SetupError(
                f"cannot prepare the sandbox's /etc: {error}; set copies.dir to a writable folder"
            ) from None
        self._start = self._fixed_arguments(bwrap)
        trial = [*self._listener[:4], "import _socket, posix"] if ports else ["/usr/bin/env"]
        tried = subprocess.run([*self._start, *trial], env={}, capture_output=True, text=True)
        if tried.returncode != 0:
            raise SetupError(f"{tried.stderr.strip()}; allow user namespaces for bubblewrap, {_ADVICE}")

    def command(
        self, context: JobContext, cwd: Path, hidden: Sequence[str], binds: Sequence[mounts.Bind]
    ) -> list[str]:
        """What comes before the program on the command line."""
        if not self._etc.is_dir():  # someone has cleared the cache
            before, self._etc = self._etc, self._build_etc()
            self._start[self._start.index(str(before))] = str(self._etc)
        masks = [argument for name in hidden for argument in self._hide(context, name)]
        extra = [argument for bind in binds for argument in bind.arguments()]
        end = ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", str(cwd), "--"]
        return [*self._start, *self._binds(context), *extra, *masks, *end, *self._listener]

    def _build_etc(self) -> Path:
        return etc.build(self._etc_cache, [path for path in self._shown if etc.ETC in path.parents])

    def _fixed_arguments(self, bwrap: str) -> list[str]:
        argv = [bwrap, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        argv += ["--share-net"] if self._settings.network is True else []
        argv += ["--dev", "/dev", *self._tmpfs, "/dev/shm", "--proc", "/proc", *self._tmpfs, "/tmp"]
        # Run as root, the program would own the kernel's settings even without capabilities.
        argv += ["--ro-bind", "/proc/sys", "/proc/sys"] if os.getuid() == 0 else []
        argv += ["--ro-bind", str(self._etc), "/etc"]
        for link in mounts.system_links():
            argv += ["--symlink", str(link.readlink()), str(link)]
        return argv + [word for path in self._shown for word in ("--ro-bind", str(path), str(path))]

    def _binds(self, context: JobContext) -> list[str]:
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
        return [str(word) for bind in binds for word in bind]

    def _hide(self, context: JobContext, name: str) -> list[str]:
        path, shown = context.workspace / name, context.program_workspace / name
        if not context.workspace_has(name):
            return []
        if os.path.realpath(path) != str(path):
            raise untrusted_config(name)
        if path.is_dir():
            return [*self._tmpfs, str(shown)]
        # An empty mapping, in YAML and JSON alike.
        if not (blank := context.scratch / "blank").exists():
            context.place(blank.name, b"{}\n")
        return ["--ro-bind", str(blank), str(shown)]


def untrusted_config(name: str) -> JobEnded:
    return job_failure(
        "untrusted_workspace_config",
        f"the workspace's {name} can make the agent run commands; remove it, or set trust_workspace_config",
    )
