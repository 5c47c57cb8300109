"""SciPy, for tensors too: write `from minigrad.scipy import stats` in place of SciPy's import.

Each module has every name of the original, and on plain arrays gives the original's result.

>>> from minigrad import scipy
>>> scipy.constants.kilo
1000.0
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from minigrad.extras import require
from minigrad.mirroring import share_submodules

_scipy: ModuleType = require("scipy", "scipy")
__all__ = _scipy.__all__
share_submodules()


def __getattr__(name: str) -> object:
    """Import a module on first use, as SciPy does."""
    is_module = name.isidentifier() and find_spec(f"{__name__}.{name}")
    return import_module(f"{__name__}.{name}") if is_module else getattr(_scipy, name)


def __dir__() -> list[str]:
    return dir(_scipy)
