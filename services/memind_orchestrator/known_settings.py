"""Every class of settings, wherever in the package it is defined."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from memind_orchestrator.settings import Settings


def settings_classes() -> list[type[Settings]]:
    """In the order of their modules' names, and then of their definitions."""
    package = Path(__file__).parent
    for file in package.glob("*/settings.py"):
        import_module(f"{__package__}.{file.parent.name}.settings")
    found = dict.fromkeys(_descendants(Settings))
    return sorted(found, key=lambda kind: (kind.__module__ != Settings.__module__, kind.__module__))


def _descendants(kind: type[Settings]) -> Iterator[type[Settings]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
