"""Finding PostgreSQL and nats-server, in a fake root directory."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from memind_orchestrator.local import backups, programs
from memind_orchestrator.local.programs import MissingProgram, Program, find
from memind_schemas.errors import SetupError


@pytest.fixture(autouse=True)
def root(monkeypatch):
    # Not tmp_path, whose parents are closed to other users.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        root = Path(folder).resolve()
        monkeypatch.setattr(programs, "ROOT", root)
        monkeypatch.setattr(os, "geteuid", lambda: 1000)
        monkeypatch.setenv("PATH", str(root / "bin"))
        monkeypatch.setenv("HOME", str(root / "home"))
        monkeypatch.delenv("XDG_DATA_HOME", raising=False)
        monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
        yield root


def executable(path: Path, script: str = "exit 1") -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def postgres(folder: Path, script: str = "exit 1") -> Path:
    executable(folder / "initdb")
    executable(folder / "pg_dump")
    return executable(folder / "postgres", script)


def debian_postgres(root: Path, major: int) -> Path:
    return postgres(root / f"usr/lib/postgresql/{major}/bin")


@pytest.mark.parametrize("place", ["bin", "usr/sbin", "opt/homebrew/bin"])
def test_nats_server_is_found_on_path_or_off_it(root, place):
    path = executable(root / place / "nats-server")
    assert find("nats-server") == Program(path, {})


def test_path_comes_first(root):
    executable(root / "usr/sbin/nats-server")
    chosen = executable(root / "bin/nats-server")
    assert find("nats-server").path == chosen


def test_a_file_that_cannot_run_is_skipped(root):
    executable(root / "bin/nats-server").chmod(0o644)
    with pytest.raises(MissingProgram):
        find("nats-server")


def test_the_newest_postgres_wins_unless_a_version_is_asked_for(root):
    older = debian_postgres(root, 15)
    newer = postgres(root / "opt/homebrew/opt/postgresql@17/bin")
    assert find("postgres").path == newer
    assert find("postgres", major=15).path == older
    with pytest.raises(MissingProgram, match="PostgreSQL 16 was not found"):
        find("postgres", major=16)


def test_an_unsupported_postgres_is_skipped(root):
    debian_postgres(root, 14)
    with pytest.raises(MissingProgram, match="PostgreSQL 15 or later"):
        find("postgres")


@pytest.mark.parametrize("tool", ["initdb", "pg_dump"])
def test_a_postgres_without_its_tools_is_skipped(root, tool):
    whole = debian_postgres(root, 15)
    debian_postgres(root, 16).with_name(tool).unlink()
    assert find("postgres").path == whole


def test_a_postgres_whose_path_has_no_version_is_asked_for_it(root):
    debian_postgres(root, 15)
    built = postgres(root / "bin", "echo 'postgres (PostgreSQL) 18beta1'")
    assert find("postgres", major=18).path == built


def test_a_postgres_that_cannot_say_its_version_is_skipped(root):
    postgres(root / "bin", "exit 127")
    working = debian_postgres(root, 15)
    assert find("postgres").path == working


def test_a_link_on_path_leads_to_the_folder_with_the_tools(root):
    real = postgres(root / "Cellar/postgresql@16/16.4_1/bin")
    (root / "bin").mkdir()
    (root / "bin/postgres").symlink_to(real)
    assert find("postgres").path == real
    for tool in ("pg_restore", "psql"):
        executable(real.with_name(tool))
    assert backups.client_for(16).path == real.with_name("pg_dump")


@pytest.mark.parametrize("parent", ["home/.local/share", "opt"])
def test_an_unpacked_postgres_comes_with_its_libraries(root, monkeypatch, parent):
    unpacked = root / parent / "memind-orchestrator-servers/postgres"
    path = debian_postgres(unpacked, 15)
    libraries = unpacked / "usr/lib/x86_64-linux-gnu"
    libraries.mkdir()
    assert find("postgres") == Program(path, {"LD_LIBRARY_PATH": str(libraries)})
    monkeypatch.setenv("LD_LIBRARY_PATH", "/mine")
    assert find("postgres").environment == {"LD_LIBRARY_PATH": f"{libraries}:/mine"}


def test_xdg_data_home_moves_the_unpacked_servers(root, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(root / "data"))
    path = executable(root / "data/memind-orchestrator-servers/nats-server/usr/sbin/nats-server")
    assert find("nats-server") == Program(path, {})


def test_root_skips_a_postgres_that_only_root_can_reach(root, monkeypatch):
    reachable = debian_postgres(root, 15)
    debian_postgres(root / "home/.local/share/memind-orchestrator-servers/postgres", 16)
    for path in (root, *root.rglob("*")):
        path.chmod(0o755)
    (root / "home").chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert find("postgres").path == reachable


@pytest.mark.parametrize(
    ("platform", "user", "program", "major", "command"),
    [
        ("linux", 1000, "postgres", None, "sudo apt-get update && sudo apt-get install -y postgresql"),
        ("linux", 0, "postgres", 16, "apt-get update && apt-get install -y postgresql-16"),
        ("linux", 0, "nats-server", None, "apt-get update && apt-get install -y nats-server"),
        ("darwin", 501, "postgres", None, "brew install postgresql@17"),
        ("darwin", 501, "postgres", 15, "brew install postgresql@15"),
        ("darwin", 501, "nats-server", None, "brew install nats-server"),
    ],
)
def test_a_missing_program_names_its_install_command(root, platform, user, program, major, command):
    executable(root / "bin/apt-get")
    with pytest.MonkeyPatch.context() as system:
        system.setattr(sys, "platform", platform)
        system.setattr(os, "geteuid", lambda: user)
        with pytest.raises(MissingProgram) as missing:
            find(program, major)
    assert f"  {command}" in str(missing.value).splitlines()


def test_an_unknown_system_is_told_to_use_path(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    with pytest.raises(MissingProgram, match="put `nats-server` on PATH"):
        find("nats-server")


def test_a_postgres_on_path_wins_over_a_newer_one(root):
    newer = debian_postgres(root, 18)
    chosen = postgres(root / "bin", "echo 'postgres (PostgreSQL) 16.4'")
    assert (find("postgres").path, find("postgres", major=18).path) == (chosen, newer)


def test_pg_dump_is_chosen_by_the_version_of_the_server(root):
    for major in (15, 18):  # only the client's programs
        for tool in ("pg_dump", "pg_restore", "psql"):
            executable(root / f"usr/lib/postgresql/{major}/bin" / tool)
    assert [backups.client_for(major).path.parts[-3] for major in (15, 16, 18)] == ["15", "18", "18"]
    with pytest.raises(SetupError, match="install postgresql-client-19"):
        backups.client_for(19)
