"""The error for a tensor that would be lost: who asked for its plain value, where, and the remedy.

All of this runs only once there is an error, so it may be slow.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np

from minigrad.autodiff.callsite import CallSite, call_site, is_users_raise, package_of
from minigrad.autodiff.mode import UntrackableError

TO_NUMPY = "Bring the pandas object's rows into the right order, then pass its .to_numpy()."
_BUFFER = "An ndarray cannot hold a tensor. Make the buffer with np.zeros(n, like=t)."
_PLAIN = "For the plain value, pass t.detach()."
_NOT_UFUNCS = {"fsum": "np.sum", "prod": "np.prod", "lgamma": "scipy.special.gammaln"}
_NOT_UFUNCS |= {name: f"scipy.special.{name}" for name in ("erf", "erfc", "gamma")}


class _Name(NamedTuple):
    """Where the public finds a function, such as `scipy.stats`, `norm` and `logpdf`."""

    module: str
    name: str
    method: str = ""

    def __str__(self) -> str:
        module = "np" + self.module[5:] if self.module.startswith("numpy") else self.module
        return ".".join(filter(None, (module.replace("builtins", ""), self.name, self.method)))


def _public(item: object, package: str) -> _Name | None:
    """Look for an object in the public modules of a package, its own modules first."""
    home = f"{getattr(item, '__module__', '')}."
    modules = [x for x in list(sys.modules) if x.partition(".")[0] == package and "._" not in x]
    for module in sorted(modules, key=lambda x: (not home.startswith(f"{x}."), len(x))):
        names = [
            name for name, x in getattr(sys.modules[module], "__dict__", {}).items() if x is item
        ]
        if names := [name for name in names if not name.startswith("_")]:
            own = getattr(item, "__name__", "")
            return _Name(module, own if own in names else names[0])
    return None


def _name_of(callee: object) -> _Name:
    owner, package = getattr(callee, "__self__", None), package_of(callee)
    name = getattr(callee, "__name__", type(callee).__name__)
    if owner is None or isinstance(owner, ModuleType):
        return _public(callee, package) or _Name(getattr(callee, "__module__", None) or "", name)
    kind = type(owner)
    if kind.__name__.endswith("_frozen"):  # It goes by the distribution that it was made from.
        family = getattr(getattr(owner, "dist", None), "name", kind.__name__[: -len("_frozen")])
        return _Name("scipy.stats", family, name)
    if isinstance(owner, np.random.RandomState):
        return _Name("numpy.random", name)
    found = _public(owner, package) or _public(kind, package) or _Name("", kind.__name__)
    return found._replace(method="" if name in ("__call__", "__init__") else name)


def _has_rule(name: _Name) -> bool:
    """Tell whether the mirror of a module has something of its own under this name."""
    try:
        mirror = import_module(f"minigrad.{name.module}")
    except ImportError:
        return False
    ours = vars(mirror).get(name.name)
    if ours is None or ours is getattr(sys.modules[name.module], name.name, None):
        return False
    home = getattr(getattr(ours, name.method, None), "__module__", None)
    return not name.method or not (home or "scipy").startswith("scipy")


def _no_rule(name: object = "It") -> str:
    return f"{name} has no rule in minigrad; use mg.primitive to give it one."


def _for_numpy(name: _Name, callee: object) -> str:
    if name.name == "ndarray":
        return "Write A @ t in place of A.dot(t)." if name.method == "dot" else _BUFFER
    if isinstance(callee, type) and issubclass(callee, np.generic):
        return f"Write t.astype({name})."
    if name.module.startswith("numpy.random"):
        return "Draw with plain numbers, then shift and scale the draws by tensors: mu + sigma * z."
    if _has_rule(name._replace(method="")):
        joins = ", which joins tensors as np.stack does" if name.name == "array" else ""
        return f"Change the import to `import minigrad.numpy as np`{joins}."
    return _no_rule()


def _for_scipy(name: _Name) -> str:
    if name.module == "scipy.sparse" and name.method == "multiply":
        return "Write A * t, where A is a sparse array such as a csr_array."
    if not _has_rule(name):
        return _no_rule()
    return (
        f"minigrad.{name.module} has a rule for it. "
        f"Change the import to `from minigrad.{name.module} import {name.name}`."
    )


def _for_math(name: _Name) -> str:
    function = _NOT_UFUNCS.get(name.name, f"np.{name.name}" if hasattr(np, name.name) else None)
    return f"Write {function} in place of {name}." if function else _no_rule()


def _remedy(site: CallSite) -> str:
    if site.callee is None:
        return _BUFFER if site.symbol == "[]=" else _PLAIN
    name, package = _name_of(site.callee), package_of(site.callee)
    if package == "pandas":
        return TO_NUMPY if name.method and site.symbol != "[]=" else _PLAIN
    if package == "numpy":
        return _for_numpy(name, site.callee)
    if package == "scipy":
        return _for_scipy(name)
    if package in ("math", "cmath"):
        return _for_math(name)
    if site.callee in (float, complex):
        return f"Leave {name}() out, or write t.item() where only the number is wanted."
    if name.module.startswith("minigrad.scipy"):
        return _no_rule(f"That argument of {name}")
    return _PLAIN


def _subject(site: CallSite, otherwise: str) -> str:
    if site.symbol == "[]=":
        return "Writing it into an array"
    if site.callee is None or otherwise == "Pickling":
        return otherwise
    name = _name_of(site.callee)
    if site.symbol == "[]":
        return str(name._replace(method=""))
    if site.symbol and name.method.startswith("__"):
        return f"The {site.symbol} of {name._replace(method='')}"
    return f"{name}()" if name.module == "builtins" else str(name)


def lost_tensor(use: str, is_traced: bool = False) -> str:
    """Write the message for a `use` that would drop a tensor's gradient, or its trace."""
    site = call_site()
    subject = _subject(site, use)
    problem = (
        f"{subject} needs one plain value, but this tensor has one for each example under vmap, "
        "and one for each call under jit"
        if is_traced
        else f"This tensor needs a gradient. {subject} would drop it"
    )
    remedy = _PLAIN if use == "Pickling" else _remedy(site)
    if is_traced and remedy is _PLAIN:
        remedy = "Return the tensor, and do that outside."
        if site.symbol == "[]":
            remedy = "To index an array by it, make that a tensor: mg.Tensor(x)[i]."
    return f"{problem}. {remedy}\n  at {site.line}"


def asks_for_integers() -> bool:
    """Tell whether the user's line calls `np.int64` or the like, which has no gradient to drop."""
    site = call_site()
    return isinstance(site.callee, type) and issubclass(site.callee, np.integer)


def located(problem: str) -> str:
    """Add the user's line to a message, and the function or operator that it applies."""
    site = call_site()
    what = site.symbol or (site.callee is not None and _name_of(site.callee))
    return f"{problem}\n  {f'in {what}, ' if what else ''}at {site.line}"


def no_derivative(what: str) -> str:
    """Write the message for a NumPy function with no rule, which SciPy may have called."""
    if call_site().library == "scipy":
        return lost_tensor(what)
    problem = f"minigrad has no derivative for {what}. {_no_rule()}"
    return located(f"{problem} If no gradient should flow through it, pass t.detach().")


def unwrapped(error: Exception) -> Exception:
    """Return our error, if NumPy or SciPy has hidden it behind a vaguer one; otherwise `error`."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, UntrackableError):
        cause = None if is_users_raise(cause) else cause.__cause__
    return error if cause is None else cause
