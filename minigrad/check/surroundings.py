"""The arrays that a function reads from its globals, closures and objects.

`gradcheck` turns them into tensors while it records the function, and undoes changes to them.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import CellType, FunctionType
from typing import Any

import numpy as np

from minigrad.autodiff import Tensor
from minigrad.autodiff.packages import is_users_function
from minigrad.autodiff.reach.draws import Reach
from minigrad.autodiff.reach.objects import Backup, entries, everything_in, is_plain_object
from minigrad.interruptions import tolerating_errors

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
    """A stand-in for `np`, whose `array`, `zeros` and the like return tensors."""

    def __getattr__(self, name: str) -> object:
        function = getattr(np, name)
        if name not in ("array", "asarray", "zeros", "ones", "empty", "full"):
            return function
        return lambda *args, **kwargs: function(*args, **kwargs, like=Tensor(0.0))


def _float(x: Any = 0.0) -> Tensor | float:
    return x.reshape(()) if isinstance(x, Tensor) else float(x)


_float.dtype = np.dtype(float)  # type: ignore[attr-defined]  # So that dtype=float still works.


class Surroundings(Reach):
    """The objects, arrays and variables that some functions and their arguments lead to.

    Attributes:
        restore: Undoes all changes to the plain objects, the arrays of floats and their containers.
            Other containers are left alone, so a list that logs the calls keeps growing.
    """

    def __init__(self, roots: Iterable[object]) -> None:
        self._places: list[Place] = []
        self._globals: dict[int, dict[str, object]] = {}
        self._objects: list[object] = []
        super().__init__(roots := list(roots))
        self._places += [(roots, i) for i in range(len(roots))]
        values = {id(x): x for x in self.values()}.values()
        nested = [x for x in values if isinstance(x, (dict, list))]
        holders = [x for x in nested if any(map(_is_floats, entries(x).values()))]
        kept = everything_in([*self._objects, *holders, *filter(_is_floats, values)])
        self.restore = Backup(kept).restore

    def _visit(self, item: Any) -> Iterable[object]:
        if isinstance(item, (dict, list)):
            self._add(item)
        elif is_plain_object(item):
            self._objects.append(item)
            self._add(attributes := getattr(item, "__dict__", {}))
            return [*super()._visit(item), *attributes.values()]
        return super()._visit(item)

    def _visit_function(self, function: FunctionType) -> Iterable[object]:
        if is_users_function(function):
            self._globals[id(function.__globals__)] = function.__globals__
            self._places += [(cell, None) for cell in function.__closure__ or ()]
        return super()._visit_function(function)

    def _add(self, holder: dict[Any, object] | list[object]) -> None:
        items = entries(holder).items()
        self._places += [(holder, key) for key, x in items if not isinstance(x, (int, float, str))]

    def _filled(self) -> Iterator[tuple[Place, Any]]:
        named = [(space, name) for space in self._globals.values() for name in self.names]
        for place in (*self._places, *named):
            with suppress(LookupError, ValueError):  # There is nothing there now.
                yield place, _read(*place)

    def values(self) -> list[Any]:
        """List the current value of each variable, attribute and item that was found."""
        return [value for _, value in self._filled()]

    @contextmanager
    def lifted(self, tensors: Mapping[int, Tensor]) -> Iterator[None]:
        """Let code that was written for ndarrays be recorded, as `X.dot(W)` and `float(loss)`.

        Within the block each array is replaced by `tensors[id(array)]`, or by a constant tensor.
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
