"""Describing a built-in model in JSON, its "plan", so that `load` can build it again without code.

Each class supplies its own settings, through `_get_settings` and `_from_settings`. This module adds
what lies between the parts: the order of a `Sequential`, and which layers and tensors are shared.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from minigrad import nn
from minigrad.autodiff import Shape, Tensor, is_complex
from minigrad.nn import MLP, Activation, Module, Sequential, feedback
from minigrad.nn.rbf import RBF
from minigrad.storage.contents import Arrays, Json

# A network's settings stand directly in its plan. A layer's stand under the key "settings".
_NETWORKS: list[type[Module]] = [MLP, RBF, *(getattr(feedback, x) for x in feedback.__all__)]
# These are the only classes that a file can have built.
_CLASSES: dict[str, type[Module]] = {
    kind.__name__: kind
    for kind in (*_NETWORKS, *vars(nn).values())
    if isinstance(kind, type) and Module in kind.__mro__[1:]
}


def describe(model: Module) -> Json:
    """Return a plan for `build`, or `None` if the model has the user's code or complex weights."""
    paths: dict[int, str] = {}  # Where each layer and each tensor first occurs.

    def plan(part: Module | Activation, path: str) -> Json:
        if isinstance(part, Activation):
            return {"type": "activation", "activation": part.spec()}
        if (kind := type(part)) not in _CLASSES.values():
            raise ValueError(f"{kind.__name__} is the user's class.")
        if paths.setdefault(id(part), path) != path:
            return {"type": "shared", "path": paths[id(part)]}
        if isinstance(part, Sequential):
            layers = [plan(x, f"{path}layers.{i}.") for i, x in enumerate(part.layers)]
            return {"type": "Sequential", "layers": layers}
        if kind in _NETWORKS:
            return {"type": kind.__name__, **part._get_settings()}
        tensors = {name: x for name, x in vars(part).items() if isinstance(x, Tensor)}
        first = {name: paths.setdefault(id(x), path + name) for name, x in tensors.items()}
        tied = {name: place for name, place in first.items() if place != path + name}
        return {"type": kind.__name__, "settings": part._get_settings(), "tied": tied}

    with suppress(ValueError):  # A class or an activation is the user's.
        return None if any(map(is_complex, model.parameters())) else plan(model, "")


def describe_network(model: Module) -> Json:
    """Return the plan of a network such as an MLP, even of the user's subclass; else `None`."""
    for kind in _NETWORKS:
        with suppress(ValueError):  # An activation is the user's.
            if isinstance(model, kind):
                return {"type": kind.__name__, **kind._get_settings(model)}


def build(whole: Json, arrays: Arrays) -> Module:
    """Make the model of a plan. Its tensors have the right shapes, but not yet the right values."""
    made: dict[str, Module | Tensor] = {}  # By path.

    def part(plan: Json, path: str) -> Json:
        if plan["type"] == "activation" and path:
            return nn.activation(plan["activation"])
        if plan["type"] == "shared":
            return made[plan["path"]]
        if plan["type"] == "Sequential":
            layers = [part(x, f"{path}layers.{i}.") for i, x in enumerate(plan["layers"])]
            made[path] = Sequential(layers)
            return made[path]
        kind = _CLASSES[plan["type"]]
        settings, tied = (plan, {}) if kind in _NETWORKS else (plan["settings"], plan["tied"])

        def stored(name: str, shape: Shape | None = None) -> np.ndarray:
            array = arrays.get(tied.get(name, path + name))
            if array is None or shape not in (None, array.shape):
                claim = path + name + (f" of shape {shape}" if shape else "")
                raise ValueError(
                    f"Its description claims a tensor {claim}, but it holds no such tensor."
                )
            return array

        made[path] = module = kind._from_settings(settings, stored)
        vars(module).update({name: made[place] for name, place in tied.items()})
        made.update({path + name: x for name, x in module.named_tensors().items()})
        return module

    return part(whole, "")
