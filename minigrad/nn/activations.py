"""Transfer functions, as plain data that can be called, inspected and saved."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad.autodiff import Function, Tensor, as_array
from minigrad.ops.neural import activations as neural
from minigrad.printing import printable

# Each name's function, and the range of its values where that is bounded.
_NAMED: dict[str, tuple[Function, tuple[float, float] | None]] = {
    "signum": (neural.signum, (-1.0, 1.0)),
    "heaviside": (neural.heaviside, (0.0, 1.0)),
    "linear": (lambda x: x, None),
    "tanh": (np.tanh, (-1.0, 1.0)),
    "sigmoid": (neural.sigmoid, (0.0, 1.0)),
    "radbas": (neural.radbas, (0.0, 1.0)),
    "relu": (neural.relu, None),
    "leaky_relu": (neural.leaky_relu, None),
    "gelu": (neural.gelu, None),
    "softplus": (neural.softplus, None),
    "exp": (np.exp, None),
    "softmax": (neural.softmax, (0.0, 1.0)),
}
_ALIASES = {
    "hardlims": "signum",
    "hardlim": "heaviside",
    "purelin": "linear",
    "tansig": "tanh",
    "logsig": "sigmoid",
    "identity": "linear",
    "logistic": "sigmoid",
}


class Activation:
    """A transfer function. Make one with `mg.activation`.

    Attributes:
        name: Its standard name; `None` for a user's function or one function per unit.
        constants: Its settings by name, such as `beta`.
        function: The user's function, if it is one.
        units: The activation of each unit, if they differ.
    """

    _compared = ("constants",)  # See `Module._compared`.

    def __init__(
        self,
        name: str | None = None,
        constants: dict[str, Any] | None = None,
        function: Function | None = None,
        units: tuple[Activation, ...] = (),
    ) -> None:
        self.name, self.constants = name, constants or {}
        self.function, self.units = function, units

    def __call__(self, net: Any) -> Any:
        if self.name is None:
            return self.function(net, **self.constants) if self.function else self._by_unit(net)
        function = _NAMED[self.name][0]
        if not self.constants:
            return function(net)
        constants = dict(self.constants)
        if "beta" in constants:
            net = constants.pop("beta") * as_array(net)
        return function(net, **constants)

    def _by_unit(self, net: Any) -> Any:
        net = as_array(net)
        self.check_width(net.shape[-1] if net.ndim else 1)
        groups: dict[Activation, list[int]] = {}
        for position, unit in enumerate(self.units):
            groups.setdefault(unit, []).append(position)
        parts = [unit(net[..., positions]) for unit, positions in groups.items()]
        output: Any = np.concatenate(parts, -1)[..., np.argsort(np.concatenate([*groups.values()]))]
        if isinstance(output, Tensor) and output.requires_grad and self.hard:
            # The perceptron rule needs what the limits were applied to, and their low values.
            betas = np.array([unit.constants.get("beta", 1) for unit in self.units], net.dtype)
            lows = np.array([-1.0 if unit.name == "signum" else 0.0 for unit in self.units])
            output.node.annotate(hard_limits=((net * betas).node, lows))
        return output

    def check_width(self, width: int) -> None:
        """Refuse a layer whose number of units does not suit this activation."""
        if self.units and len(self.units) != width:
            raise ValueError(
                f"This layer has {width} units, but its activation lists {len(self.units)}. "
                "Give one for each unit."
            )
        if self.name == "softmax" and width == 1:
            raise ValueError('A softmax over one unit is always 1. Use "sigmoid", or more units.')

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lowest and highest value, if they are known and the same for all units."""
        if self.units:
            shared = {unit.bounds for unit in self.units}
            return shared.pop() if len(shared) == 1 else None
        return _NAMED[self.name][1] if self.name else None

    @property
    def keeps_rows(self) -> bool:
        """Whether it is known to treat each pattern by itself."""
        is_ufunc = type(self.function) is np.ufunc and self.function.signature is None
        return (
            all(unit.keeps_rows for unit in self.units)
            if self.units
            else bool(self.name or is_ufunc)
        )

    @property
    def hard(self) -> bool:
        """Whether every unit is a hard limit, whose derivative is zero."""
        return all(unit.name in ("signum", "heaviside") for unit in self.units or [self])

    def spec(self) -> Any:
        """Describe it in strings, numbers, lists and dicts, which `mg.activation` reads back."""
        if self.function is not None:
            raise ValueError(f"The activation {self} is Python code, and has no plain description.")
        if self.units:
            return [unit.spec() for unit in self.units]
        return {"name": self.name, **self.constants} if self.constants else self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Activation) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.name, self.units))

    def __repr__(self) -> str:
        if self.units:
            return repr(list(self.units))
        name = self.name or getattr(self.function, "__name__", type(self.function).__name__)
        constants = ", ".join(f"{key}={value}" for key, value in self.constants.items())
        return printable(f"{name}({constants})" if constants else name)


def activation(which: Any, **constants: Any) -> Activation:
    """Make a transfer function.

    Args:
        which: A name in any letter case, a function, or a list with one of them for each unit.
        constants: `beta` turns a named f(net) into f(β net), and `slope` is that of
            `"leaky_relu"` below zero. A function of your own is passed them as keywords.

    >>> mg.activation("logsig", beta=2)
    sigmoid(beta=2.0)
    >>> mg.activation(["linear", "radbas"])([3.0, 0.0])
    array([3., 1.])
    """
    if isinstance(which, Activation):
        if not constants:
            return which
        constants = which.constants | constants
        which = which.name or which.function or which.units
    if isinstance(which, dict):
        constants = which | constants
        which = constants.pop("name", None)
    if isinstance(which, (list, tuple)) and which:
        units = tuple(activation(unit, **constants) for unit in which)
        if any(unit.units or unit.name == "softmax" for unit in units):
            raise ValueError("One unit cannot have a list of activations, or a softmax of its own.")
        return Activation(units=units)
    if callable(which):
        names = [name for name, (function, _) in _NAMED.items() if function is which]
        if not names:
            return Activation(constants=constants, function=which)
        which = names[0]
    return _by_name(which, constants)


def is_activation_name(text: str) -> bool:
    """Tell whether `mg.activation` knows this name."""
    return (name := text.strip().lower()) in _NAMED or name in _ALIASES


def _by_name(given: Any, constants: dict[str, Any]) -> Activation:
    name = str(given).strip().lower()
    name = _ALIASES.get(name, name)
    if name not in _NAMED:
        raise ValueError(
            f"There is no activation {given!r}. Give a function, or one of: {', '.join(_NAMED)}."
        )
    allowed = ["beta", "slope"] if name == "leaky_relu" else ["beta"]
    for key, value in constants.items():
        if key not in allowed:
            raise ValueError(f"{name} has no constant {key!r}. It has: {', '.join(allowed)}.")
        if not math.isfinite(value):
            raise ValueError(f"{key} must be a finite number, not {value}.")
    return Activation(name, {key: float(value) for key, value in constants.items()})
