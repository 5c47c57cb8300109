"""`save` and `load`: what goes into a model's file, and how the model is made from it again."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from minigrad import extras
from minigrad.autodiff import Tensor, is_complex
from minigrad.interruptions import raise_if_interruption
from minigrad.nn import MLP, Linear, Module
from minigrad.nn.parameters import as_mask, freeze, frozen
from minigrad.ops.elementwise.parts import complex_op
from minigrad.ops.vectors import to_pairs
from minigrad.storage import chains, files
from minigrad.storage.contents import LEARNED, Arrays, Reader, Writer, layout
from minigrad.train.optimizers import Optimizer

_EXTRA = "minigrad."  # Tensors that are not in `state_dict` are named minigrad.<group>.<name>.


def save(model: Module, path: str | os.PathLike[str], optimizer: Optimizer | None = None) -> None:
    """Write a model, and its optimizer's state if given. An old file is replaced all at once.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     mg.save(mg.MLP([2, 4, 1], "relu"), f"{folder}/net.safetensors")
    ...     mg.load(f"{folder}/net.safetensors")
    MLP([2, 4, 1], activation=[relu], output=linear)
    """
    if not isinstance(model, Module):
        raise TypeError(
            f"save takes an mg.Module and then a path, not a {type(model).__name__}. "
            "For a scikit-learn estimator, save its .module_, or pickle it."
        )
    _require_its_own(optimizer, model)
    architecture = chains.describe(model)
    if architecture is None and type(model) is MLP:
        part = "an activation written in Python, and code is not saved"
        part = "complex weights" if any(map(is_complex, model.parameters())) else part
        warnings.warn(
            f"This MLP has {part}. To load it, build the same network and pass it as into=.",
            stacklevel=2,
        )
    tensors = model.named_tensors()
    memory = {} if optimizer is None else optimizer.state_dict()
    groups: dict[str, dict[str, Any]] = {
        "frozen": {name: frozen(tensor) for name, tensor in tensors.items()},
        "links": {name: layer.links for name, layer in _layers(model).items()},
        "dropout": {name: key.data.astype(np.int64) for name, key in _dropout_keys(model).items()},
        "optimizer": {name: x for name, x in memory.items() if not is_complex(x)},
        # safetensors has no complex128, and in its early versions no complex64.
        "optimizer_pairs": {name: to_pairs(x) for name, x in memory.items() if is_complex(x)},
    }
    writer = Writer(model)
    arrays = writer.arrays
    description = {
        "class": type(model).__name__,
        "architecture": architecture,
        "constants": [name for name, t in model._state().items() if not t.requires_grad],
        "training": model.training,
        "target_midpoint": model.target_midpoint,
        "optimizer": None if optimizer is None else _settings(optimizer),
        "contents": writer.contents,
    }
    for group, members in groups.items():
        arrays |= {f"{_EXTRA}{group}.{name}": x for name, x in members.items() if x is not None}
    files.write(Path(path).expanduser(), description, arrays)


def _require_its_own(optimizer: Optimizer | None, model: Module) -> None:
    if optimizer is None:
        return
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer must be one like mg.Adam(model.parameters()), not {optimizer!r}."
        )
    if set(map(id, optimizer.params)).isdisjoint(map(id, model.named_tensors().values())):
        raise ValueError("This optimizer trains another model. Build it on model.parameters().")


def load(
    path: str | os.PathLike[str], into: Module | None = None, optimizer: Optimizer | None = None
) -> Any:
    """Return the model in a file.

    Args:
        path: A file that `save` wrote.
        into: A model built like the saved one, to fill. Only your own code needs it.
        optimizer: An optimizer of `into`, built like the saved one, to take over its state.

    Raises:
        ValueError: The file is damaged, foreign or newer, or does not fit. Nothing has changed.

    >>> import tempfile
    >>> layer = mg.Linear(2, 1, seed=0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     mg.save(layer, f"{folder}/layer.safetensors")
    ...     twin = mg.load(f"{folder}/layer.safetensors", into=mg.Linear(2, 1))
    >>> np.array_equal(twin.weight.data, layer.weight.data)
    True
    """
    if not (into is None or isinstance(into, Module)):
        raise TypeError(f"into must be an instance of mg.Module, not {into!r}.")
    if optimizer is not None and into is None:
        raise TypeError("An optimizer belongs to a model. Pass that model as into=.")
    if into is not None:
        _require_its_own(optimizer, into)
    path = Path(path).expanduser()
    path.open("rb").close()  # Python's own errors name a missing or locked file, or a folder.
    safetensors = extras.load("safetensors")  # If it fails to load, that is no fault of the file.
    try:
        description, arrays = files.read(path)
        constants = set(description["constants"])
        model = _build(description, arrays) if into is None else into
        _fill(model, optimizer, description, arrays)
    except ValueError as error:
        raise ValueError(f"Cannot load {path}. {error}") from None
    except (safetensors.SafetensorError, OSError) as error:
        raise_if_interruption(error)
        raise ValueError(
            f"Cannot load {path}. It is truncated, damaged or not a safetensors file ({error})."
        ) from None
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"Cannot load {path}. Its description is damaged ({error!r}).") from None
    if into is None:
        for name, tensor in model.named_tensors().items():
            tensor.requires_grad = tensor.requires_grad and name not in constants
    return model


def _build(description: dict[str, Any], arrays: Arrays) -> Module:
    """Make a model in the saved one's shape, if that needs none of the user's code."""
    if (plan := description["architecture"]) is None:
        raise ValueError(
            f"It holds the weights of a {description['class']}, but not its code. "
            "Build the same model, and pass it as into=."
        )
    return chains.build(plan, arrays)


def _fill(
    model: Module, optimizer: Optimizer | None, description: dict[str, Any], arrays: Arrays
) -> None:
    """Put a file's values into a model. All checks come first, so an error changes nothing."""
    tensors, layers = model._state(), _layers(model)
    saved, built = description["architecture"], chains.describe_network(model)
    if saved and built:
        _require_same({**saved, "dropout": None}, {**built, "dropout": None}, "model")
    if "contents" in description:
        changes = Reader(model, description["contents"], arrays).changes
    else:
        changes = _changes_of_format_1(model, description, arrays)
    masks, links = (
        {name: as_mask(x, tensors[name].shape, name) for name, x in _group(arrays, group).items()}
        for group in ("frozen", "links")
    )
    keys = {name: x.reshape(1).astype(np.uint32) for name, x in _group(arrays, "dropout").items()}
    training = description["training"]
    if optimizer is not None:
        if description["optimizer"] is None:
            raise ValueError("It holds no optimizer. Pass one to save as optimizer=.")
        memory = {  # Version 0.1 kept the slots of float16 weights in float16.
            name: x.astype(np.float32) if x.dtype == np.float16 else x
            for name, x in _group(arrays, "optimizer").items()
        }
        for name, pairs in _group(arrays, "optimizer_pairs").items():
            memory[name] = np.asarray(complex_op(pairs[..., 0], pairs[..., 1]))
        _require_same(dict(description["optimizer"]), _settings(optimizer), "optimizer")
        _require_same(_layout(memory), _layout(optimizer.state_dict()), "optimizer")
        optimizer.load_state_dict(memory)

    model.train(training)._mark_loaded()
    for change in changes:
        change()
    for name, tensor in tensors.items():
        freeze(tensor, masks.get(name, False))
    for name, layer in layers.items():
        layer.links = links.get(name)
    for name, key in _dropout_keys(model).items():
        key.data = keys.get(name, key.data)


def _changes_of_format_1(
    model: Module, description: dict[str, Any], arrays: Arrays
) -> list[Callable[[], object]]:
    """Check a file of format 1, which has only tensors, and list the calls that load them."""
    state = {name: array for name, array in arrays.items() if not name.startswith(_EXTRA)}
    _require_same(_layout(state), _layout(model._state()), "model")
    differ = (description["architecture"] is None) != (chains.describe_network(model) is None)
    if description["class"] == "MLP" and isinstance(model, MLP) and differ:
        raise ValueError("It does not match this model: only one has an activation in Python.")
    midpoint = description["target_midpoint"]
    learned = {name: getattr(Module, name) for name in LEARNED}
    learned["target_midpoint"] = None if midpoint is None else float(midpoint)
    return [partial(model.load_state_dict, state), partial(vars(model).update, learned)]


def _require_same(saved: dict[str, Any], given: dict[str, Any], what: str) -> None:
    for key in saved | given:
        if saved.get(key) != given.get(key):
            raise ValueError(
                f"It does not match this {what}: {key} is {saved.get(key, 'missing')} in the file, "
                f"but {given.get(key, 'missing')} here."
            )


def _layout(arrays: Mapping[str, np.ndarray | Tensor]) -> dict[str, str]:
    return {name: layout(array) for name, array in arrays.items()}


def _group(arrays: Arrays, group: str) -> Arrays:
    prefix = f"{_EXTRA}{group}."
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}


def _settings(optimizer: Optimizer) -> dict[str, Any]:
    """Return the class and the constants of an optimizer, as JSON gives them back."""
    constants = {
        name: value
        for name, value in vars(optimizer).items()
        if not name.startswith("_") and isinstance(value, (int, float, tuple))
    }
    return json.loads(json.dumps({"class": type(optimizer).__name__, **constants}))


def _layers(model: Module) -> dict[str, Linear]:
    """Return each `Linear` by the name of its weight."""
    names = {id(tensor): name for name, tensor in model.named_tensors().items()}
    return {names[id(part.weight)]: part for part in model.modules() if isinstance(part, Linear)}


def _dropout_keys(model: Module) -> dict[str, Tensor]:
    return {name: t for name, t in model.named_tensors().items() if name.endswith("._dropout_key")}
