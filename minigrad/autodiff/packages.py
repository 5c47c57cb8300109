"""Telling a library's code from the user's, by the name of its package and not by its path."""

from __future__ import annotations

import os
import sys
import types
from types import FrameType, FunctionType, ModuleType

NUMERICAL = frozenset({"minigrad", "numpy", "scipy"})
# Any package that is not listed counts as the user's. Looking into one is slower, but never wrong.
_LIBRARIES = NUMERICAL | {
    *("pandas", "polars", "pyarrow", "xarray", "dask", "pint", "sklearn", "joblib", "matplotlib"),
    *("torch", "jax", "jaxlib", "tensorflow", "keras", "autograd", "numba", "sympy", "mpmath"),
    *("IPython", "ipykernel", "tqdm", "pytest", "_pytest", "hypothesis", "graphviz", "PIL"),
}
# The parts of Python's standard library that read no clock, file or random source, and whose
# objects hold nothing that cannot be inspected.
TRANSPARENT = {
    *("builtins", "abc", "argparse", "array", "bisect", "cmath", "collections", "contextlib"),
    *("copy", "dataclasses", "decimal", "enum", "fractions", "functools", "heapq", "itertools"),
    *("math", "numbers", "operator", "re", "statistics", "string", "thread", "types", "typing"),
    *("reprlib", "weakref"),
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


def home_of(function: FunctionType) -> str:
    """Return the package where a function was written, even if `functools.wraps` has renamed it."""
    return str(function.__globals__.get("__name__")).partition(".")[0]


def is_users_function(x: object) -> bool:
    """Tell whether `x` is a Python function that is not a library's."""
    return type(x) is FunctionType and not is_library(home_of(x))


def is_lazy_import(item: object) -> bool:
    """Tell whether a global is a `lazy import` of Python 3.15 that has not been resolved yet."""
    return type(item) is getattr(types, "LazyImportType", None)
