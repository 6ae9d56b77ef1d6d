"""Imports of optional packages."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        advice = f"install thsub-engine with its {extra!r} extra: pip install '.[{extra}]' in its source folder"
        raise ModuleNotFoundError(f"{error.name} is not installed; {advice}", name=error.name) from error
