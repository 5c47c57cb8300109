"""Describing a function in plain data, so that another one can be told from it.

A library's function is identified by its name, and the user's by its values at some fixed numbers.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Iterator
from typing import TypedDict

import numpy as np

from minigrad.autodiff import Function, Tensor, switch, value_of
from minigrad.autodiff.custom import Primitive
from minigrad.autodiff.packages import is_library, is_users_function, package_of
from minigrad.autodiff.reach.draws import Reach
from minigrad.autodiff.reach.trials import may_try, trial
from minigrad.interruptions import tolerating_errors
from minigrad.nn.activations import Activation
from minigrad.nn.module import Module, is_parameter
from minigrad.train.optimizers import Optimizer

# Files hold values at these numbers, so they can never change.
_SIZES = np.array([0.003, 0.04, 0.17, 0.4, 0.7, 0.95, 1.3, 2.2, 3.7, 7.1, 24.0, 130.0, 2300.0])
_NUMBERS = np.concatenate([-_SIZES[::-1], [0.0], _SIZES])
# A column broadcasts against a constant for each unit, and rows show how units are mixed.
_INPUTS = _NUMBERS[:, None], _NUMBERS[4:22].reshape(6, 3).T
# A function may treat each part of a layer in its own way, or take one width only.
_WIDTHS = 840, *range(2, 1025)
_LEARNERS = Module, Optimizer  # What a function computes from these changes in training.


class Signature(TypedDict, total=False):
    """What is known of a function, or of a module's class."""

    name: str
    uses: list[str]  # Its constants and a library's functions; for a class, its built-in base.
    values: list[list[float] | None]  # A user's function's results for each trial input.
    code: int | None  # Format 1.1 has a checksum here, if the function is the user's.


def is_function(x: object) -> bool:
    """Tell code from an object that holds data, even if it can be called."""
    if isinstance(x, Activation):
        return x.function is None or is_function(x.function)
    wraps = callable(x) and (hasattr(x, "__wrapped__") or package_of(type(x)) == "minigrad")
    wraps = wraps and not isinstance(x, Module)
    return wraps or inspect.isroutine(x) or isinstance(x, (np.ufunc, functools.partial, type))


def signature(function: Function, with_values: bool = True) -> Signature:
    """Describe a function, an `Activation`, or the class of a `Module`."""
    if isinstance(function, Module):
        base = next(kind for kind in type(function).__mro__ if package_of(kind) == "minigrad")
        return {"name": type(function).__name__, "uses": [base.__name__]}
    parts = list(_parts(function))
    found: Signature = {
        "name": " ".join(text for kind, text in parts if kind != "constant"),
        "uses": sorted({text for kind, text in parts if kind != "user's"}),
    }
    reach = Reach([function])
    if primitives := [x.given[0] for x in reach.found.values() if isinstance(x, Primitive)]:
        reach = Reach([function, *primitives])
    if any(map(is_users_function, reach.found.values())):
        learns = any(isinstance(x, _LEARNERS) or is_parameter(x) for x in reach.found.values())
        draws = reach.holds_generator() or "random" in reach.names
        found["values"] = [None] * 3
        if with_values and may_try(reach) and not (learns or draws):
            found["values"] = [_values(function, [[x]], reach) for x in _INPUTS]
            found["values"].append(_values(function, _other_arguments(), reach))
    return found


def _other_arguments() -> Iterator[list[np.ndarray]]:
    """Yield a row of each width, then two arguments, three, and none."""
    yield from ([np.resize(_NUMBERS[4:23], (1, width))] for width in _WIDTHS)
    yield from ([np.roll(_INPUTS[1], 5 * i) for i in range(count)] for count in (2, 3, 0))


def is_like(saved: Signature, function: Function) -> bool:
    """Tell whether a function computes what the saved one did, as far as that can be known."""
    given = signature(function)
    if isinstance(function, Module):
        return given["uses"][0] in saved["uses"]
    if saved.get("code") is not None and "values" in given:  # That checksum varies by Python.
        return saved["name"] not in saved["uses"] or saved["name"] == given["name"]
    if any(saved.get("values", ())) and any(given.get("values", ())):
        return all(map(_agree, saved["values"], given["values"]))
    same_kind = "code" in saved or ("values" in saved) == ("values" in given)
    return same_kind and (saved["name"], saved["uses"]) == (given["name"], given["uses"])


def title(found: Signature) -> str:
    """Name a function in a message."""
    uses = [use for use in found["uses"] if use not in (*found["name"].split(), "Module")]
    return found["name"] + (f" ({', '.join(uses)})" if uses else "")


def _parts(x: object) -> Iterator[tuple[str, str]]:
    """Yield the text of each "constant" in `x`, and of each "library's" and "user's" function."""
    if isinstance(x, Activation):
        for part in x.units or [x.function or x.name]:
            yield from _parts(part)
        constants = sorted(x.constants.items())
    elif isinstance(x, functools.partial):
        yield from _parts(x.func)
        constants = [*enumerate(x.args), *sorted(x.keywords.items())]  # type: ignore[list-item]
    else:
        x, constants = inspect.unwrap(getattr(x, "__func__", x)), []  # type: ignore[arg-type]
        name = x if isinstance(x, str) else getattr(x, "__name__", type(x).__name__)
        yield (
            "user's" if inspect.isfunction(x) and not is_library(package_of(x)) else "library's",
            name,
        )
    yield from (("constant", f"{key}={_text(value)}") for key, value in constants)


def _values(
    function: Function, calls: Iterable[list[np.ndarray]], reach: Reach
) -> list[float] | None:
    """Return the result of the first call that works. A long one is summed into 61 numbers."""
    with trial(reach), switch(grad=False, observed=True):  # In this mode `jit` does not compile.
        for args in calls:
            with tolerating_errors():
                result = np.ravel(value_of(function(*map(Tensor, args))))
                result = np.concatenate([result.real, result.imag[result.imag != 0]]).astype(float)
                if result.size > 64:
                    finite = np.where(np.isfinite(result), result, 0)
                    result = np.bincount(np.arange(result.size) % 61, finite)
                if result.size:
                    return list(map(float, result))
    return None


def _agree(a: list[float] | None, b: list[float] | None) -> bool:
    """Compare to about float32's precision, since each system rounds in its own way."""
    if a is None or b is None or len(a) != len(b):
        return a == b
    return np.allclose(a, b, 1e-6, 1e-9, equal_nan=True)


def _text(value: object) -> str:
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    plain = value is None or isinstance(value, (int, float, str, tuple, list))
    return repr(value) if plain else getattr(value, "__name__", type(value).__name__)
