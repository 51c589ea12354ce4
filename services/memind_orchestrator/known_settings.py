"""Every class of settings: those in `settings.py`, and in any subpackage's file of that name."""

from importlib import import_module
from inspect import isclass
from pathlib import Path

from memind_orchestrator.settings import Settings


def settings_classes() -> list[type[Settings]]:
    """In the order of their modules' names, and then of their definitions."""
    beneath = sorted(f".{file.parent.name}.settings" for file in Path(__file__).parent.glob("*/settings.py"))
    modules = [import_module(name, __package__) for name in (".settings", *beneath)]
    return [
        kind
        for module in modules
        for kind in vars(module).values()
        if isclass(kind) and kind.__module__ == module.__name__ and issubclass(kind, Settings)
    ]
