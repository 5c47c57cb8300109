"""Whose code a module is: a library's or the user's. Where a package is installed plays no part."""

from __future__ import annotations

import os
import sys
import types
from types import FrameType, ModuleType

NUMERICAL = frozenset({"minigrad", "numpy", "scipy"})
# Any package that is not listed counts as the user's. Looking into one is slower, but never wrong.
_LIBRARIES = NUMERICAL | {
    *("pandas", "polars", "pyarrow", "xarray", "dask", "pint", "sklearn", "joblib", "matplotlib"),
    *("torch", "jax", "jaxlib", "tensorflow", "keras", "autograd", "numba", "sympy", "mpmath"),
    *("IPython", "ipykernel", "tqdm", "pytest", "_pytest", "hypothesis", "graphviz", "PIL"),
}


def package_of(item: object) -> str:
    """Return the package of a frame, a module, a function, a class or a method's object."""
    if type(item) is FrameType:
        name = item.f_globals.get("__name__")
    elif isinstance(item, ModuleType):
        name = item.__name__
    else:
        owner = getattr(item, "__self__", None)
        item = item if owner is None or isinstance(owner, ModuleType) else owner
        name = getattr(item, "__module__", type(item).__module__)
    return str(name).partition(".")[0]


def is_standard(package: str) -> bool:
    """Tell whether a package is Python's own, and not a user's file of that name, like code.py."""
    if package not in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return not path.endswith(".py") or path.startswith(os.path.dirname(os.__file__))


def is_library(package: str) -> bool:
    """Tell whether a package is Python's own or a well-known library."""
    return package in _LIBRARIES or is_standard(package)


def is_lazy_import(item: object) -> bool:
    """Tell whether a global stands for a `lazy import` of Python 3.15, until its `resolve()`."""
    return type(item) is getattr(types, "LazyImportType", None)
