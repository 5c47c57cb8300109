"""Describing built-in layers, alone or in a `Sequential`, so that a file can build them again."""

from __future__ import annotations

from collections.abc import Callable

from minigrad import nn
from minigrad.autodiff import Shape, Tensor, is_complex
from minigrad.nn import Activation, Dropout, Linear, Module, Sequential
from minigrad.nn.module import is_builtin
from minigrad.nn.standard import StandardLayer
from minigrad.storage.contents import Arrays, Json

_LAYERS: dict[str, type[Module]] = {
    kind.__name__: kind
    for kind in vars(nn).values()
    if kind in (Linear, Dropout) or (isinstance(kind, type) and issubclass(kind, StandardLayer))
}
TYPES = {"Sequential", *_LAYERS}


class _HasCode(Exception):
    """A part is the user's own function or class."""


def describe(model: Module, network: Callable[[Module], Json]) -> Json:
    """Return a plan for `build`, or `None`. `network` gives that of a part such as an MLP."""
    paths: dict[int, str] = {}  # Where each layer and each tensor first occurs.

    def plan(part: Module | Activation, path: str) -> Json:
        if isinstance(part, Activation):
            if any(unit.function is not None for unit in part.units or [part]):
                raise _HasCode
            return {"type": "activation", "activation": part.spec()}
        if not isinstance(part, Module):
            raise _HasCode
        if paths.setdefault(id(part), path) != path:
            return {"type": "shared", "path": paths[id(part)]}
        if type(part) is Sequential:
            layers = [plan(x, f"{path}layers.{i}.") for i, x in enumerate(part.layers)]
            return {"type": "Sequential", "layers": layers}
        if type(part) not in _LAYERS.values():
            if not (is_builtin(part) and (found := network(part))):
                raise _HasCode
            return found
        tensors = {name: x for name, x in vars(part).items() if isinstance(x, Tensor)}
        first = {name: paths.setdefault(id(x), path + name) for name, x in tensors.items()}
        tied = {name: place for name, place in first.items() if place != path + name}
        return {"type": type(part).__name__, "settings": _settings(part), "tied": tied}

    if type(model) not in (Sequential, *_LAYERS.values()):
        return None
    try:
        return None if any(map(is_complex, model.parameters())) else plan(model, "")
    except _HasCode:
        return None


def _settings(layer: Module) -> dict[str, object]:
    if isinstance(layer, Linear):
        n_out, n_in = layer.weight.shape
        return {"n_in": n_in, "n_out": n_out, "bias": layer.bias is not None}
    return layer.settings() if isinstance(layer, StandardLayer) else {"p": vars(layer)["p"]}


def build(whole: Json, arrays: Arrays, network: Callable[[Json, Arrays], Module]) -> Module:
    """Make the layers of a plan, yet to be filled. `network` makes a part such as an MLP."""
    made: dict[str, Module | Tensor] = {}

    def part(plan: Json, path: str) -> Json:
        if plan["type"] == "activation":
            return nn.activation(plan["activation"])
        if plan["type"] == "shared":
            return made[plan["path"]]
        own = {name.removeprefix(path): x for name, x in arrays.items() if name.startswith(path)}
        if plan["type"] == "Sequential":
            layers = [part(x, f"{path}layers.{i}.") for i, x in enumerate(plan["layers"])]
            made[path] = Sequential(layers)
        elif plan["type"] in _LAYERS:
            own |= {name: arrays[place] for name, place in plan["tied"].items()}
            made[path] = layer = _layer(plan["type"], plan["settings"], own, path)
            vars(layer).update({name: made[place] for name, place in plan["tied"].items()})
            made.update({path + name: x for name, x in layer.named_tensors().items()})
        else:
            made[path] = network(plan, own)
        return made[path]

    return part(whole, "")


def _layer(kind: str, settings: Json, arrays: Arrays, path: str) -> Module:
    """Make a layer, once its tensors bear out the sizes that it claims."""
    claims = _claims(kind, settings)
    for name, shape in claims.items():
        if name not in arrays or arrays[name].shape != shape:
            raise ValueError(
                f"Its description claims a tensor {path}{name} of shape {shape}, "
                "but it holds no such tensor."
            )
    dtype = {"dtype": arrays[next(iter(claims))].dtype} if claims else {}
    return _LAYERS[kind](**settings, **dtype)


def _claims(kind: str, settings: Json) -> dict[str, Shape]:
    """Return the shapes of those of a layer's tensors that settle how large it is."""
    if kind == "Linear":
        return {"weight": (settings["n_out"], settings["n_in"])}
    if kind == "Embedding":
        return {"weight": (settings["num_embeddings"], settings["embedding_dim"])}
    if "groups" in settings:
        channels = settings["in_channels"] // max(settings["groups"], 1)
        return {"weight": (settings["out_channels"], channels, *settings["kernel_size"])}
    if "hidden_size" in settings:
        units, top = settings["hidden_size"], settings["num_layers"] - 1
        rows = vars(_LAYERS[kind]).get("_gates", 1) * units
        return {"weight_ih_l0": (rows, settings["input_size"]), f"weight_hh_l{top}": (rows, units)}
    if settings.get("affine") or settings.get("track_running_stats"):
        return {"weight" if settings["affine"] else "running_mean": (settings["num_features"],)}
    if settings.get("elementwise_affine"):
        return {"weight": tuple(settings["normalized_shape"])}
    return {}
