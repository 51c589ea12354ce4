"""The ranges in pyproject.toml agree with the versions that are tested, which ops/constraints.txt pins."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[2]
REQUIRED = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
RANGES = {canonicalize_name(each.name): each.specifier for each in REQUIRED}
PINS = dict(line.split("==") for line in (ROOT / "ops/constraints.txt").read_text().split() if "==" in line)


def test_every_dependency_is_pinned_within_its_range():
    assert [name for name, versions in RANGES.items() if PINS[name] not in versions] == []


@pytest.mark.parametrize("name", ["nats-py", "jsonschema-rs"])
def test_a_library_whose_internals_matter_is_held_to_the_minor_version_that_is_tested(name):
    tested = Version(PINS[name])
    assert not any(f"{tested.major}.{tested.minor + step}" in RANGES[name] for step in (-1, 1))
