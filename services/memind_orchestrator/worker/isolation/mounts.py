"""Works out which of the machine's files a confined program needs to read."""

import os
from pathlib import Path
from typing import NamedTuple

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")


class Bind(NamedTuple):
    """A file or folder of the machine, shown in the sandbox at `place`."""

    source: Path
    place: Path
    writable: bool = False

    def arguments(self) -> tuple[str, str, str]:
        return "--bind" if self.writable else "--ro-bind", str(self.source), str(self.place)


def system_links() -> list[Path]:
    return [path for path in map(Path, SYSTEM) if path.is_symlink()]


def system_paths() -> list[Path]:
    return [path for path in map(Path, SYSTEM) if path.exists() and not path.is_symlink()]


def program_paths(program: Path) -> list[Path]:
    """The program itself and, if it lives in a Python virtual environment, that and its interpreter."""
    paths = [program]
    for environment in dict.fromkeys([program.parent.parent, program.resolve().parent.parent]):
        if (environment / "pyvenv.cfg").is_file():
            python = environment / "bin" / "python"
            paths += [environment, *_interpreter_paths(python, python.resolve().parent.parent)]
    return paths


def _interpreter_paths(python: Path, installation: Path) -> list[Path]:
    # uv and Homebrew reach an installation through links, and every step must exist in the sandbox.
    paths = [installation]
    while python.is_symlink():
        python = Path(os.path.normpath(python.parent / python.readlink()))
        prefix = python.parent.parent
        paths.append(prefix if prefix.resolve() == installation else python)
    return paths


def outermost(paths: list[Path]) -> list[Path]:
    """Drop each path that lies inside another."""
    covering = {*paths, *system_links()}
    return [path for path in dict.fromkeys(paths) if covering.isdisjoint(path.parents)]
