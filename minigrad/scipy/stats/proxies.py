"""Stand-ins for SciPy's distributions, which send each call to our formulas or to SciPy.

Formulas are a class that takes a distribution's parameters. Its public methods are SciPy's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from scipy import stats

from minigrad.autodiff import Array, Function, current_mode
from minigrad.mirroring import holds_tensor
from minigrad.ops.calls.functions import without_rule

Arguments = tuple[object, ...]
Keywords = dict[str, object]


def _needs_formulas(*arguments: object) -> bool:
    # `jit` watches a call on plain arrays first, and cannot tell that SciPy's densities are pure.
    return current_mode().observed or holds_tensor(*arguments)


def _has_formula(formulas: type, name: str) -> bool:
    return not name.startswith("_") and callable(getattr(formulas, name, None))


@np.errstate(all="ignore")
def _evaluate(formulas: Function, name: str, args: Arguments, kwds: Keywords) -> Array:
    result = getattr(formulas(), name)(*args, **kwds)
    return result[()] if type(result) is np.ndarray else result


def _from_scipy(owner: object, name: str, label: str) -> object:
    """Return an attribute. A method refuses a tensor whose gradient it would drop."""
    found = getattr(owner, name)
    if name.startswith("_") or not hasattr(found, "__self__"):
        return found

    @functools.wraps(found)
    def call(*args: object, **kwds: object) -> object:
        if holds_tensor(args, kwds):
            return without_rule(found, f"scipy.stats.{label}.{name}", args, kwds)
        return found(*args, **kwds)

    return call


def _named(method: Function, name: str) -> Function:
    method.__name__ = method.__qualname__ = name
    return method


class Distribution:
    """One of SciPy's distributions. Calling it fixes its parameters.

    >>> from minigrad.scipy.stats import poisson
    >>> mg.grad(poisson.logpmf, 1)(3, 2.0), poisson.ppf(0.5, 2.0)
    (np.float64(0.5), np.float64(2.0))
    """

    _name: str
    _formulas: type
    _original: Function

    def __init__(self, name: str, formulas: type) -> None:
        # `jit` finds SciPy's random generator through `_original`.
        original = getattr(stats, name)
        vars(self).update(_name=name, _formulas=formulas, _original=original)
        vars(self).update(__doc__=original.__doc__)

    def __call__(self, *args: object, **kwds: object) -> Frozen:
        return Frozen(self, args, kwds)

    def __getattr__(self, name: str) -> object:
        if not _has_formula(self._formulas, name):
            return _from_scipy(self._original, name, self._name)

        def method(*args: object, **kwds: object) -> Array:
            if not _needs_formulas(args, kwds):
                return getattr(self._original, name)(*args, **kwds)
            count = 0 if name == "entropy" else 1  # The arguments that come before the parameters.
            point: Keywords = {key: kwds.pop(key) for key in ("x", "k") if key in kwds}
            formulas = functools.partial(self._formulas, *args[count:], **kwds)
            return _evaluate(formulas, name, args[:count], point)

        return _named(method, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._original, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """SciPy's functions ask whether they were given an `rv_continuous`."""
        return type(self._original)

    def __dir__(self) -> list[str]:
        return dir(self._original)

    def __reduce__(self) -> tuple[Callable[..., object], Arguments]:
        return Distribution, (self._name, self._formulas)

    def __repr__(self) -> str:
        return f"<minigrad.scipy.stats.{self._name}>"


class Frozen:
    """A distribution with its parameters. Tensors among them are read anew by each call.

    >>> from minigrad.scipy.stats import expon
    >>> mg.grad(lambda scale: expon(scale=scale).logsf(3))(1.0)
    np.float64(3.0)
    """

    _family: Distribution
    _original: Array  # SciPy's frozen distribution, once it has been made.
    args: Arguments
    kwds: Keywords

    def __init__(self, family: Distribution, args: Arguments, kwds: Keywords) -> None:
        original = None if _needs_formulas(args, kwds) else family._original(*args, **kwds)
        vars(self).update(_family=family, args=args, kwds=kwds, _original=original)

    def _in_scipy(self, name: str) -> Array:
        before = self._original
        if before is None or holds_tensor(self.args, self.kwds):
            what = f"scipy.stats.{self._family._name}(...).{name}"
            vars(self)["_original"] = without_rule(
                self._family._original, what, self.args, self.kwds
            )
            if before is not None:
                self._original.random_state = before.random_state
        return self._original

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") or "_family" not in vars(self):  # It is being unpickled.
            raise AttributeError(name)
        family = self._family
        if not _has_formula(family._formulas, name):
            if name.startswith("_") and self._original is None:
                raise AttributeError(name)
            return _from_scipy(self._in_scipy(name), name, family._name)

        def method(*args: object, **kwds: object) -> Array:
            if not _needs_formulas(args, kwds, self.args, self.kwds):
                return getattr(self._in_scipy(name), name)(*args, **kwds)
            formulas = functools.partial(family._formulas, *self.args, **self.kwds)
            return _evaluate(formulas, name, args, kwds)

        return _named(method, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name != "random_state":
            raise AttributeError(f"A frozen distribution's {name} is fixed. Make a new one.")
        self._in_scipy(name).random_state = value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Frozen if self._original is None else type(self._original)

    def __reduce__(self) -> tuple[Callable[..., object], Arguments, Keywords]:
        return Frozen, (self._family, self.args, self.kwds), {"_original": self._original}

    def __repr__(self) -> str:
        return f"<minigrad.scipy.stats.{self._family._name} with {self.args}, {self.kwds}>"
