"""Pairing the gradients that a function returned with their variables: by name, place or order."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.check.arguments import Path, as_arrays, walk
from minigrad.check.program import Program, Variable

Gradients = dict[int, Any]  # By the number of the variable. `None` for one left out on purpose.

# As in dW1, grad_W1, dL_dW1, nabla_w, W1_grad and W1.grad.
_MARKS = (
    r"^(d|∂)(L|J|E|C|f|loss|cost)[_/]?(d|∂)_?",
    r"^(gradients?|grads?|nabla|delta|∇|∂|d|g)_?",
    r"[_.]?(gradients?|grads?)$",
)
_DATA = re.compile(
    r"(train_?|batch_?)?([xyt]s?|inputs?|targets?|labels?|data|features|patterns|samples|masks?"
    r"|(running|moving)_\w+)(_?(train|batch|true|data|onehot|one_hot))?",
    re.IGNORECASE,
)
_PARAMETER = re.compile(r"[WVUwvb](_?\d+|_\w+|[a-z]{1,2})?|.*(weight|bias|theta|gamma|beta).*")


def _words(path: Path) -> list[str]:
    return [word for key in path for word in str(key).split(".")]


def _last_name(program: Program, variable: Variable) -> str:
    names = [word for word in _words(variable.path[1:]) if not word.isdecimal()]
    return names[-1] if names else program.names[int(variable.path[0])]


def is_data(program: Program, variable: Variable) -> bool:
    """Tell whether a variable needs no gradient: data, by its name, or a setting such as a rate."""
    name = _last_name(program, variable)
    is_setting = type(variable.source) in (int, float) and not _PARAMETER.fullmatch(name)
    return is_setting or bool(_DATA.fullmatch(name))


def is_parameter(program: Program, variable: Variable) -> bool:
    """Tell whether a variable is a weight or a bias, by its name."""
    return bool(_PARAMETER.fullmatch(_last_name(program, variable)))


def _loosely(word: str) -> str:
    return re.sub(r"[\W_]", "", word).lower()


def _named(program: Program, path: Path, marked: bool) -> int | None:
    """Find the one variable whose names end as those of a gradient do, less its mark."""
    given = _words(path)
    if not (named := [i for i, word in enumerate(given) if not word.isdecimal()]):
        return None
    readings = []
    for at in (named[-1], *named[:-1]):  # As layers[0].dW, or as grads["W"].
        for mark in _MARKS:
            if (bare := re.sub(mark, "", given[at], flags=re.IGNORECASE)) != given[at]:
                readings.append([*given[:at], *[bare] * bool(bare), *given[at + 1 :]])
    readings += [] if marked else [given]
    own = [[program.names[int(v.path[0])], *_words(v.path[1:])] for v in program.variables]
    forms: tuple[Callable[[str], str], ...] = str, _loosely
    for form in forms:
        for words in (list(map(form, reading)) for reading in readings if reading):
            fits = [i for i, x in enumerate(own) if list(map(form, x[-len(words) :])) == words]
            if len(fits) == 1:
                return fits[0]
    return None


def _by_name(program: Program, given: dict[Path, Any], marked: bool = False) -> Gradients:
    found: Gradients = {}
    for path, g in given.items():
        # The first keys may be those of a tuple, or of a dict of gradients.
        tails = (_named(program, path[start:], marked) for start in range(len(path)))
        if (i := next((i for i in tails if i is not None), None)) is not None:
            if i in found and not marked:
                return {}
            found.setdefault(i, g)
    return found


def left_in(program: Program, args: Sequence[Any]) -> Gradients:
    """Find the gradients that a function left in its arguments, as `net.dW` or `w.grad`."""
    leaves = {path: x for path, x in walk(tuple(args)) if hasattr(x, "shape")}
    found = _by_name(program, {path[1:]: x for path, x in leaves.items()}, marked=True)
    tensors = {i: getattr(v.source, "grad", None) for i, v in enumerate(program.variables)}
    return found | {i: g for i, g in tensors.items() if g is not None}


def matched(program: Program, result: Any, needed: Callable[[], list[int]]) -> Gradients:
    """Pair a function's results with variables. `needed()` tells an object's parameters."""
    shapes = [variable.shape for variable in program.variables]
    result = as_arrays(result)
    if isinstance(result, np.ndarray) and shapes[0] != result.shape == (len(shapes),) != (1,):
        result = tuple(result)  # One number for each of several variables.
    given = dict(walk(result))
    arrays = {path: g for path, g in given.items() if g is not None}
    wanted = {variable.path: i for i, variable in enumerate(program.variables)}

    def with_omissions(found: Gradients, place: Callable[[Path], Path]) -> Gradients:
        omitted = [place(path) for path in given.keys() - arrays.keys()]
        under = (i for path, i in wanted.items() if any(path[: len(p)] == p for p in omitted))
        return dict.fromkeys(under) | found

    first = program.variables[0].path[0]
    places: tuple[Callable[[Path], Path], ...] = (lambda p: p, lambda p: (first, *p))
    by_name = _by_name(program, given)
    # An object may have a dW beside its W.
    for place in () if by_name and _by_name(program, given, marked=True) else places:
        if arrays and all(place(path) in wanted for path in arrays):
            found = with_omissions({wanted[place(p)]: g for p, g in arrays.items()}, place)
            if () in arrays:  # One array is the gradient for the first argument.
                found = {i: None for path, i in wanted.items() if path[0] != first} | found
            return found
    if found := by_name:
        unnamed = {p: g for p, g in arrays.items() if p in wanted and wanted[p] not in found}
        return with_omissions(found | {wanted[p]: g for p, g in unnamed.items()}, places[0])
    if len(arrays) == len(wanted):
        return dict(enumerate(arrays.values()))
    if any(v.inside for v in program.variables) and len(arrays) == len(needed()):
        return dict(zip(needed(), arrays.values()))
    if shapes == [(len(arrays),)]:  # One number for each entry of the only variable.
        return {0: np.array(list(arrays.values()))}
    if wanted.keys() <= arrays.keys():  # The others are for what is not varied, such as integers.
        return {i: arrays[path] for path, i in wanted.items()}
    raise ValueError(
        f"grad returned {len(arrays)} arrays, but there are {len(wanted)} to differentiate by: "
        f"{', '.join(v.name for v in program.variables)}. Return a dict by those names, or a tuple "
        "with a gradient for each argument, nested as it is, and None for one that needs none."
    )
