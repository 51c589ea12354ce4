"""Works out which of the machine's files a confined program needs to read."""

import os
from pathlib import Path

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# Not the whole of /etc: that is where services, this one included, keep their secrets.
ETC = ("alternatives", "group", "ld.so.cache", "passwd")
ETC_FOR_NETWORK = (
    "ca-certificates",
    "crypto-policies",
    "hosts",
    "nsswitch.conf",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "resolv.conf",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
)


def system_links() -> list[Path]:
    return [path for path in map(Path, SYSTEM) if path.is_symlink()]


def system_paths(network: bool) -> list[Path]:
    folders = [path for path in map(Path, SYSTEM) if not path.is_symlink()]
    files = [Path("/etc", name) for name in (*ETC, *(ETC_FOR_NETWORK if network else ()))]
    return [path for path in (*folders, *files) if path.exists()]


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
    """Without the paths that another already covers."""
    covering = {*paths, *system_links()}
    return [path for path in dict.fromkeys(paths) if covering.isdisjoint(path.parents)]
