"""What the user's functions can reach beside their arguments: to lend, and to put back."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import CellType, FunctionType
from typing import Any

import numpy as np

from minigrad.autodiff import Tensor
from minigrad.autodiff.draws import Reach
from minigrad.autodiff.packages import is_library
from minigrad.check.arguments import is_plain_object
from minigrad.interruptions import tolerating_errors
from minigrad.nn.module import entries, refill

Place = tuple[Any, Any]  # A dict or a list with a key, or a closure's cell.


def _read(holder: Any, key: Any) -> Any:
    return holder.cell_contents if type(holder) is CellType else holder[key]


def _write(holder: Any, key: Any, value: object) -> None:
    if type(holder) is CellType:
        holder.cell_contents = value
    else:
        holder[key] = value


def _is_floats(x: object) -> bool:
    return type(x) is np.ndarray and x.dtype.kind in "fc"


class _NumPy:
    """NumPy, but for the functions that make an array: these give a tensor."""

    def __getattr__(self, name: str) -> object:
        function = getattr(np, name)
        if name not in ("array", "asarray", "zeros", "ones", "empty", "full"):
            return function
        return lambda *args, **kwargs: function(*args, **kwargs, like=Tensor(0.0))


def _float(x: Any = 0.0) -> Tensor | float:
    return x.reshape(()) if isinstance(x, Tensor) else float(x)


_float.dtype = np.dtype(float)  # type: ignore[attr-defined]  # So that dtype=float still works.


class Surroundings(Reach):
    """The objects, arrays and variables that some functions and their arguments lead to."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._places: list[Place] = []
        self._globals: dict[int, dict[str, object]] = {}
        self._objects: list[object] = []
        super().__init__(roots := list(roots))
        self._places += [(roots, i) for i in range(len(roots))]
        arrays = {id(x): x for x in self.values() if _is_floats(x) and x.flags.writeable}
        self._arrays = [(x, x.copy()) for x in arrays.values()]
        self._contents: list[tuple[Any, Any]] = []
        holders: list[Any] = [vars(x) for x in self._objects if hasattr(x, "__dict__")]
        for x in {id(x): x for x in self.values() if isinstance(x, (dict, list))}.values():
            holders += [x] if any(map(_is_floats, x.values() if isinstance(x, dict) else x)) else []
        seen = set(map(id, holders))
        for holder in holders:  # The list grows under the loop.
            self._contents.append((holder, items := entries(holder)))
            for x in items.values():
                if isinstance(x, (dict, list)) and id(x) not in seen:
                    seen.add(id(x))
                    holders.append(x)

    def _visit(self, item: Any) -> Iterable[object]:
        if isinstance(item, (dict, list)):
            self._add(item)
        elif is_plain_object(item):
            self._objects.append(item)
            self._add(attributes := getattr(item, "__dict__", {}))
            return [*super()._visit(item), *attributes.values()]
        return super()._visit(item)

    def _visit_function(self, function: FunctionType) -> Iterable[object]:
        if not is_library(str(function.__globals__.get("__name__")).partition(".")[0]):
            self._globals[id(function.__globals__)] = function.__globals__
            self._places += [(cell, None) for cell in function.__closure__ or ()]
        return super()._visit_function(function)

    def _add(self, holder: dict[Any, object] | list[object]) -> None:
        items = holder.items() if isinstance(holder, dict) else enumerate(holder)
        self._places += [(holder, key) for key, x in items if not isinstance(x, (int, float, str))]

    def _filled(self) -> Iterator[tuple[Place, Any]]:
        named = [(space, name) for space in self._globals.values() for name in self.names]
        for place in (*self._places, *named):
            with suppress(LookupError, ValueError):  # There is nothing there now.
                yield place, _read(*place)

    def values(self) -> list[Any]:
        """List what stands in all those places."""
        return [value for _, value in self._filled()]

    def restore(self) -> None:
        """Put back the objects' attributes, the containers of arrays, and the arrays' numbers."""
        for holder, state in self._contents:
            refill(holder, state)
        for array, numbers in self._arrays:
            array[...] = numbers

    @contextmanager
    def lifted(self, tensors: Mapping[int, Tensor]) -> Iterator[None]:
        """Let code that was written for ndarrays be recorded, as `X.dot(W)` and `float(loss)`.

        For a while each array is a tensor: the one that `tensors` has for its id, or a constant.
        """
        changes: list[tuple[Place, object, object]] = []
        for place, value in self._filled():
            if value is np or _is_floats(value):
                new = _NumPy() if value is np else tensors.get(id(value))
                changes.append((place, value, Tensor(value) if new is None else new))
        spaces = [space for space in self._globals.values() if "float" not in space]
        try:
            for place, _, stand_in in changes:
                _write(*place, stand_in)
            for space in spaces:
                space["float"] = _float
            yield
        finally:
            for place, old, _ in changes:
                _write(*place, old)
            for space in spaces:
                space.pop("float", None)


def runs_code_of(module: str, call: Callable[[], object]) -> bool:
    """Tell whether a call runs any Python of that module."""
    seen, before = set(), sys.getprofile()
    sys.setprofile(lambda frame, *_: seen.add(frame.f_globals.get("__name__")))
    try:
        with tolerating_errors():  # The real call will raise it.
            call()
    finally:
        sys.setprofile(before)
    return module in seen
