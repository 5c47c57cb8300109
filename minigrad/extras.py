"""Importing an optional package, with an error that names the extra that brings it."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which minigrad's {extra!r} extra brings. "
            f'In your clone of minigrad, run: pip install ".[{extra}]"'
        ) from error
