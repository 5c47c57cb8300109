"""Turning a model's attributes into JSON and arrays, and loading those into a model built alike.

Data is restored. Code cannot be, so it is compared. Each part becomes a number, a string or `None`,
or else an object whose "kind" says what it was.
"""

from __future__ import annotations

import copy
import io
import random
import re
import sys
import zlib
from argparse import Namespace
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable
from enum import Enum
from functools import partial
from numbers import Number
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from minigrad.autodiff import Tensor, assign, concrete
from minigrad.autodiff.packages import is_standard, package_of
from minigrad.autodiff.reach.draws import resume, state_of
from minigrad.autodiff.reach.objects import entries, refill
from minigrad.nn import Dropout, Module
from minigrad.nn.activations import is_activation_name
from minigrad.nn.module import is_parameter
from minigrad.storage.signatures import is_function, is_like, signature, title
from minigrad.train import History
from minigrad.train.optimizers import Optimizer

Arrays = dict[str, np.ndarray]
Json = Any  # What `json.loads` gives.
LEARNED = ("target_midpoint", "_input_columns", "_target_columns", "_target_labels")
_PLAIN = (type(None), bool, int, float, str)
_SEQUENCES = {"list": list, "tuple": tuple, "deque": deque, "set": set, "frozenset": frozenset}
_VALUES = (Number, Enum, np.dtype, bytes, bytearray, range, slice)
_UNSHARED = ("tuple", "function", "fixed", "dropout")
_HOLDERS = (SimpleNamespace, Namespace, ChainMap, UserDict, UserList)
_READ_ONLY = {"mappingproxy", "frozendict", "dict_keys", "dict_values", "dict_items"}
_READ_ONLY |= {"timedelta", "NormalDist", "itemgetter"}
_CODE = ("module", "object", "function", "fixed")


def _kind(x: object) -> str:
    """Say how `x` is saved. A "fixed" value is not restored, but compared by a checksum."""
    kind = type(x)
    if kind in _PLAIN:
        return "plain"
    if kind is Dropout:  # It has no part in a prediction, so a model may have one or not.
        return "dropout"
    if isinstance(x, (History, Optimizer)):
        return "ignored"
    if isinstance(x, (Module, Tensor)):
        return "module" if isinstance(x, Module) else "tensor"
    if kind in (np.ndarray, np.memmap) or isinstance(x, np.generic):
        return "array"
    if isinstance(x, dict):
        return "dict"
    if isinstance(x, tuple(_SEQUENCES.values())):
        return next(name for name, each in _SEQUENCES.items() if isinstance(x, each))
    if kind in (np.random.Generator, np.random.RandomState, random.Random):
        return "generator"
    if is_function(x):
        return "function"
    if isinstance(x, _VALUES) or _numbers(x) is not None or kind.__name__ in _READ_ONLY:
        return "fixed"
    if isinstance(x, _HOLDERS) or not (is_standard(package_of(kind)) or isinstance(x, ModuleType)):
        return "object"
    return "ignored"  # A path, a logger, a lock.


def _numbers(x: Any) -> Callable[[], object] | None:
    """Return the method that gives the numbers of another library's array or table."""
    name = next((n for n in ("tolist", "toarray", "__array__") if hasattr(type(x), n)), None)
    return name and getattr(x, name)  # type: ignore[return-value]


def _checksum(x: object) -> int:
    content = x if (numbers := _numbers(x)) is None else np.asarray(numbers()).tolist()
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):  # For the arrays in a mapping.
        return zlib.crc32(re.sub(r" at 0x\w+>", ">", repr(content)).encode())


def _labels(x: object) -> int:
    """Return a checksum of the names of a table's rows and columns."""
    found = [getattr(x, name, 0) for name in ("index", "columns")]
    return _checksum([np.asarray(labels).tolist() for labels in found if np.ndim(labels)])


def _items(x: Any) -> dict[Any, object]:
    """Return what a container, a module or another object holds."""
    names = ("_reassigned", "_training", *LEARNED) if isinstance(x, Module) else ()
    return {name: getattr(x, name) for name in names} | entries(x)


def _join(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


class Writer:
    """Describes a model in `contents`, and collects its `arrays` by path."""

    def __init__(self, model: Module) -> None:
        self.arrays: Arrays = {}
        self._seen: dict[int, tuple[object, int]] = {}
        self.contents = self._describe(model, "")

    def _describe(self, x: Any, path: str) -> Json:
        kind = _kind(x)
        if kind == "plain":
            return x
        node: Json = {"kind": kind}
        if kind not in (*_UNSHARED, "ignored") and not isinstance(x, np.generic):
            if id(x) in self._seen:
                return {"kind": "shared", "id": self._seen[id(x)][1]}
            self._seen[id(x)] = x, len(self._seen)
            node["id"] = self._seen[id(x)][1]
        if kind == "tensor":
            node |= self._array(np.asarray(concrete(x, "Saving")), path)
            node["parameter"] = is_parameter(x)
        elif kind == "array":
            node |= self._array(np.asarray(x), path) | {"scalar": isinstance(x, np.generic)}
        elif kind == "generator":
            node |= {"class": type(x).__name__, "state": self._describe(state_of(x), path)}
        elif kind == "dropout":
            node["p"] = x.p
        elif kind == "function":
            node["signature"] = signature(x)
        elif kind == "fixed":
            node |= {"class": type(x).__name__, "checksum": _checksum(x), "labels": _labels(x)}
        elif kind != "ignored":
            node["class"] = type(x).__name__
            if kind == "module":
                node["signature"] = signature(x)
            node["items"] = [
                [self._describe(key, path), self._describe(value, _join(path, key))]
                for key, value in _items(x).items()
            ]
        return node

    def _array(self, array: np.ndarray, path: str) -> Json:
        if array.dtype.hasobject:
            return {"shape": array.shape, "objects": self._describe(array.ravel().tolist(), path)}
        while path in self.arrays or path == "__metadata__" or path.startswith("minigrad."):
            path = f"_{path}"
        usual = array.dtype.kind in "biuf" and array.itemsize <= 8 and array.dtype.isnative
        if not usual:  # safetensors has no such type, so it holds the bytes of a .npy file.
            np.save(buffer := io.BytesIO(), array, allow_pickle=False)
            array = np.frombuffer(buffer.getvalue(), np.uint8)
        self.arrays[path] = array
        return {"array" if usual else "npy": path}


class Reader:
    """Checks a model against saved contents, and lists the `changes` that would restore them."""

    def __init__(self, model: Module, contents: Json, arrays: Arrays) -> None:
        self.changes: list[Callable[[], object]] = []
        self._arrays = arrays
        self._made: dict[int, object] = {}
        self._taken: dict[int, object] = {}
        self._restored(contents, model, "")

    def _restored(self, node: Json, here: Any, path: str) -> Any:
        """Return the new value for a place that now holds `here`. Often that is `here` itself."""
        kind = node["kind"] if isinstance(node, dict) else "plain"
        if kind == "shared":
            made = self._made[node["id"]]
            if made is not here and (_has_parameters(made) or _has_parameters(here)):
                _refuse(path, "shared with another part", "not")
            return made
        if kind == "dropout" and _kind(here) == "dropout":
            self.changes.append(partial(setattr, here, "p", Dropout(node["p"], seed=0).p))
        if kind in ("ignored", "dropout") or (
            node is None and _kind(here) in ("ignored", "dropout")
        ):
            # Format 1.1 left out more of the standard library's objects.
            if _is_structure(here) and not (
                isinstance(here, _HOLDERS[2:]) or type(here).__name__ in _READ_ONLY
            ):
                _refuse(path, "missing", _name(here))
            return here
        if kind != _kind(here):
            if kind in _CODE or (kind == "tensor" and node["parameter"]) or _is_structure(here):
                _refuse(path, _saved_name(node), _name(here))
            here = None
        if kind == "plain":
            texts = [x for x in (node, here) if isinstance(x, str)]
            if len(set(texts)) == 2 and any(map(is_activation_name, texts)):
                _refuse(path, node, here)
            return node
        if "id" in node and here is not None:
            if id(here) in self._taken:
                if _has_parameters(here):
                    _refuse(path, "not shared with another part", "shared")
                here = copy.copy(here)
            self._taken[id(here)] = here
        if kind in _CODE and not _is_same_code(node, here):
            saved, given = _saved_name(node), _name(here)
            _refuse(path, saved, given if given != saved else f"another {given}")
        if kind in ("function", "fixed"):
            return here
        if kind in ("array", "tensor"):
            made = self._numbers(node, here, path)
        elif kind == "generator":
            made = self._generator(node, here, path)
        else:
            return self._container(node, here, path)
        self._made[node.get("id")] = made
        return made

    def _numbers(self, node: Json, here: Any, path: str) -> object:
        if "objects" in node:
            items = self._restored(node["objects"], None, path)
            array = np.fromiter(items, object, len(items)).reshape(node["shape"])
        elif "npy" in node:
            array = np.load(io.BytesIO(self._arrays[node["npy"]].tobytes()), allow_pickle=False)
        else:
            array = self._arrays[node["array"]]
        is_tensor = node["kind"] == "tensor"
        strict = is_tensor and (node["parameter"] or is_parameter(here))
        owned = here is not None and not (is_tensor and here.requires_grad and not strict)
        fits = owned and (array.shape, array.dtype) == (here.shape, here.dtype)
        # A statistic may start as one number, or empty, and take its shape from the data.
        if not fits and (strict or owned and here.ndim and here.size and array.shape != here.shape):
            _refuse(path, layout(array), layout(here))
        if not is_tensor:
            return array[()] if node["scalar"] else array
        if not fits:
            return Tensor(array)
        self.changes.append(partial(assign, here, array[()] if array.ndim == 0 else array))
        return here

    def _generator(self, node: Json, here: object, path: str) -> object:
        makers = {"Generator": np.random.default_rng, "RandomState": np.random.RandomState}
        fresh = makers.get(node["class"], random.Random)()
        if isinstance(here, np.random.Generator) and isinstance(fresh, np.random.Generator):
            fresh = np.random.Generator(type(here.bit_generator)())
        resume(fresh, self._restored(node["state"], None, path))
        return fresh  # The model's own may be shared with the program around it.

    def _container(self, node: Json, here: Any, path: str) -> object:
        kind = node["kind"]
        if here is None:
            here = {} if kind == "dict" else _SEQUENCES[kind]()
        before = _items(here)
        in_place = kind == "module" or (kind != "object" and _is_structure(here))
        if not in_place:
            here = copy.copy(here)  # The user's program may share it, so it must not change.
        self._made[node.get("id")] = here
        after: dict[Any, Any] = {}
        for saved_key, saved in node["items"]:
            key = self._restored(saved_key, None, path)
            place = _join(path, key)
            varies = kind == "module" and key in after.get("_reassigned", ()) + here._reassigned
            free = varies and isinstance(before.get(key), np.ndarray)  # It may take any shape.
            after[key] = self._restored(saved, None if free else before.get(key), place)
            if key in getattr(type(here), "_compared", ()) and after[key] != before[key]:
                _refuse(place, after[key], before[key])
        for key in before.keys() - after.keys():
            numbers = kind == "module" and _kind(before[key]) in ("array", "tensor")
            if (numbers and not getattr(before[key], "requires_grad", False)) or _is_structure(
                before[key]
            ):
                _refuse(_join(path, key), "missing", _name(before[key]))
        if kind in ("tuple", "frozenset"):
            made = getattr(type(here), "_make", _SEQUENCES[kind])(after.values())
            self._made[node.get("id")] = made
            return made
        if in_place:
            self.changes.append(partial(refill, here, after))
        else:
            refill(here, before | after if kind == "object" else after)
        return here


def _is_structure(x: object, outer: tuple[int, ...] = ()) -> bool:
    """Tell whether `x` is or holds something that no file can replace: code, or a parameter."""
    kind = _kind(x)
    if kind in ("dict", *_SEQUENCES) and id(x) not in outer:
        return any(_is_structure(item, (*outer, id(x))) for item in _items(x).values())
    return kind in _CODE or is_parameter(x)


def _has_parameters(x: object) -> bool:
    return is_parameter(x) or (isinstance(x, Module) and bool(x.parameters()))


def _is_same_code(node: Json, here: Any) -> bool:
    if "signature" in node:
        return is_like(node["signature"], here)
    return node["class"] == type(here).__name__ and (
        node["kind"] == "object"
        or (node["checksum"], node.get("labels", labels := _labels(here)))
        == (_checksum(here), labels)
    )


def layout(array: np.ndarray | Tensor) -> str:
    """Return the type and shape, in words."""
    return f"{array.dtype} of shape {array.shape}"


def _saved_name(node: Json) -> str:
    if not isinstance(node, dict):
        return "missing" if node is None else repr(node)
    return title(node["signature"]) if "signature" in node else str(node.get("class", node["kind"]))


def _name(x: Any) -> str:
    if _kind(x) in ("module", "function"):
        return title(signature(x, with_values=False))
    return "missing" if x is None else type(x).__name__


def _refuse(path: str, saved: object, given: object) -> NoReturn:
    raise ValueError(
        f"It does not match this model: {path or 'the whole'} is {saved} in the file, but {given} "
        "here. Build the model as it was saved, and pass it as into=."
    )
