"""Pairing the gradients that a function returned with their variables: by name, place or order."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from minigrad.autodiff import Shape
from minigrad.check.arguments import Path, as_arrays, walk
from minigrad.check.program import Program, Variable

Gradients = dict[int, Any]  # By the number of the variable.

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
_SETTING = re.compile(
    r"lr|eta|η|eps(ilon)?|ε|la?mb?d?a?_?|λ|reg\w*|l[12]|wd|alpha|momentum|margin|delta|tau|dt|tol"
    r"|temp(erature)?|dropout|(l[12]|lam[bda]*)_\w+"
    r"|(\w+_)?(rate|decay|prob|penalty|strength|smoothing|slope|reg|lambda|size)",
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
    # An object keeps its settings beside its weights, under any names.
    is_setting = _SETTING.fullmatch(name) or (variable.inside and not _PARAMETER.fullmatch(name))
    return bool((is_setting and isinstance(variable.source, (int, float))) or _DATA.fullmatch(name))


def is_parameter(program: Program, variable: Variable) -> bool:
    """Tell whether a variable is a weight or a bias, by its name."""
    return bool(_PARAMETER.fullmatch(_last_name(program, variable)))


def _loosely(word: str) -> str:
    return re.sub(r"[\W_]", "", word).lower()


def _named(program: Program, path: Path, marked: bool, used: Container[int]) -> int | None:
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
            # A layer's cached `x` has the name of the input, but the result does not depend on it.
            fits = [i for i in fits if i in used] or fits
            if len(fits) == 1:
                return fits[0]
    return None


def _by_name(
    program: Program, given: dict[Path, Any], used: Container[int], marked: bool = False
) -> Gradients:
    found: Gradients = {}
    for path, g in given.items():
        # The first keys may be those of a tuple, or of a dict of gradients.
        tails = (_named(program, path[start:], marked, used) for start in range(len(path)))
        if (i := next((i for i in tails if i is not None), None)) is not None:
            if i in found and not marked:
                return {}
            found.setdefault(i, g)
    return found


def left_in(program: Program, args: Sequence[Any], used: Container[int]) -> Gradients:
    """Find the gradients that a function left in its arguments, as `net.dW` or `w.grad`."""
    variables = dict(enumerate(program.variables))
    inputs = {v.path for i, v in variables.items() if i in used}
    leaves = {p[1:]: x for p, x in walk(tuple(args)) if hasattr(x, "shape") and p not in inputs}
    found = _by_name(program, leaves, used, marked=True)
    tensors = {i: getattr(v.source, "grad", None) for i, v in variables.items()}
    found |= {i: g for i, g in tensors.items() if g is not None}
    return {i: g for i, g in found.items() if i in used}


def matched(program: Program, result: Any, used: Sequence[int], left: Container[int]) -> Gradients:
    """Pair a function's results with variables.

    Args:
        program: The function that they are the gradients of.
        result: What was returned.
        used: The variables that the program's result depends on.
        left: Those whose gradients were left in the arguments.
    """
    variables, result = program.variables, as_arrays(result)
    shapes = [variable.shape for variable in variables]
    counts = {(len(shapes),), (len(program.varied),)} - {(1,), shapes[min(program.varied)]}
    if isinstance(result, np.ndarray) and result.shape in counts:
        result = tuple(result)  # One number for each of several variables.
    given, inputs = dict(walk(result)), [i for i, v in enumerate(variables) if not v.inside]
    arrays = {path: g for path, g in given.items() if g is not None}
    if not arrays or (left and np.isscalar(result) and all(shapes[i] for i in inputs)):
        return {}  # A backward pass that keeps its gradients may return the loss.
    wanted = {variable.path: i for i, variable in enumerate(variables)}
    by_name = _by_name(program, given, used)
    if not by_name and len(given) == len(program.varied) < len(variables):  # Just those of `wrt`.
        return _in_order(shapes, [sorted(program.varied), program.varied], list(given.values()))
    first = variables[0].path[0]
    # An object may have a dW beside its W.
    for start in () if by_name and _by_name(program, given, used, marked=True) else ((), (first,)):
        if all((*start, *path) in wanted for path in arrays):
            return {wanted[(*start, *path)]: g for path, g in arrays.items()}
    if by_name:  # Beside them may stand the gradient of a layer's input.
        beside = {i: g for i in inputs[:1] if np.shape(g := arrays.get((0,), 0)) == shapes[i] != ()}
        return beside | {wanted[p]: g for p, g in arrays.items() if p in wanted} | by_name
    parameters = [i for i in used if not is_data(program, variables[i])]
    own = [i for i in parameters if i not in inputs]
    for values in (list(given.values()), list(arrays.values())):
        # A layer returns the gradients of its inputs, and its own unless it has kept them.
        leading = inputs[: len(values)] if own else []
        orders = [leading if left else [], list(wanted.values()), parameters, leading]
        orders += [inputs[:1] + own, own + inputs[:1]]
        if orders := [order for order in orders if len(order) == len(values)]:
            return _in_order(shapes, orders, values)
    if shapes == [(len(arrays),)]:  # One number for each entry of the only variable.
        return {0: np.array(list(arrays.values()))}
    if wanted.keys() <= arrays.keys():  # The others are for what is not varied, such as integers.
        return {i: arrays[path] for path, i in wanted.items()}
    raise ValueError(
        f"grad returned {len(arrays)} arrays, but there are {len(wanted)} to differentiate by: "
        f"{', '.join(v.name for v in variables)}. Return a dict by those names, or a tuple "
        "with a gradient for each argument, nested as it is, and None for one that needs none."
    )


def _in_order(shapes: list[Shape], orders: list[list[int]], values: list[Any]) -> Gradients:
    """Pair gradients with the variables of that order in which the most shapes fit."""
    pairings = ({i: g for i, g in zip(order, values) if g is not None} for order in orders)
    return max(pairings, key=lambda found: sum(np.shape(g) == shapes[i] for i, g in found.items()))
