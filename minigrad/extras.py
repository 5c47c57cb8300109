"""Importing on first use, with an error that names the extra that brings a missing package."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from minigrad.forks import no_fork


@no_fork()
def load(module: str) -> Any:
    """Import `module`. If it fails to load, its own error shows."""
    try:
        return import_module(module)
    except AttributeError as error:  # In a `__getattr__` it would only mean "no such name".
        raise ImportError(f"{module} failed to load: {error}") from error


def extension(package: str) -> Any:
    """Import one of minigrad's extensions. Return `None` if its folder has been deleted."""
    try:
        return load(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        return None


def require(module: str, extra: str) -> Any:
    """Import `module`, or if its package is not installed, say how to install it."""
    try:
        return load(module)
    except ModuleNotFoundError as error:
        if (package := module.partition(".")[0]) != str(error.name).partition(".")[0]:
            raise
        raise ImportError(
            f"This needs {package}, which minigrad's {extra!r} extra brings. "
            f'In your clone of minigrad, run: pip install ".[{extra}]"'
        ) from error
