"""`fit`: reads the options, chooses what was left open, and starts the training."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.engine.mode import current_mode, switch
from minigrad.nn.layers import Dropout
from minigrad.nn.module import Module
from minigrad.train.descent import Descent
from minigrad.train.history import History
from minigrad.train.monitor import Monitor
from minigrad.train.objective import Arrays, Objective
from minigrad.train.optimizers import SGD, Adam, RMSprop, Rprop, in_range
from minigrad.train.whole_batch import minimize

_OPTIMIZERS: dict[str, Any] = {"sgd": SGD, "adam": Adam, "rmsprop": RMSprop, "rprop": Rprop}
_WHOLE_BATCH = ("lbfgs", "lm")


def fit(
    model: Module,
    X: Any,
    T: Any,
    *,
    loss: Any = None,
    optimizer: Any = "adam",
    lr: float | Callable[[int], float] | None = None,
    momentum: float = 0,
    weight_decay: float = 0,
    batch_size: int | str | None = "auto",
    epochs: int | None = None,
    tol: float | None = None,
    validation: Any = None,
    test: Any = None,
    patience: int | None = None,
    sample_weight: Any = None,
    shuffle: bool = True,
    seed: Any = None,
    callback: Callable[[History], Any] | None = None,
    progress: bool | str = "auto",
    jit: bool | str = "auto",
) -> History:
    """Train a model in place, from the weights that it has.

    Args:
        model: Any `Module`.
        X: The patterns, one in each row.
        T: A row of targets for each pattern, or one number: its value where there is one output,
            and its class where there are several.
        loss: A name, or a function `loss(output, target)`. By default "cross_entropy" for a
            softmax output, "perceptron" for a single hard-limit layer, and otherwise "sse".
        optimizer: "sgd", "adam", "rmsprop", "rprop", "lbfgs", "lm" (Levenberg-Marquardt), or an
            optimizer object.
        lr: The learning rate, or a function that gives it for each epoch from 0 on. By default it
            suits the model's size, and with `epochs=None` it is lowered as the loss levels off.
        momentum: For "sgd" and "rmsprop".
        weight_decay: This multiple of each parameter is added to its gradient.
        batch_size: The patterns per step; `None` for all of them.
        epochs: How many to run; `None` for as many as it takes to converge.
        tol: Stop once the loss per pattern changes by less than this from epoch to epoch.
        validation: A fraction of the patterns to hold out, or a pair `(X, T)`. Training stops
            when their loss no longer falls, and the model keeps the weights that did best.
        test: A pair `(X, T)` whose loss is only recorded.
        patience: How many epochs to wait for a lower loss.
        sample_weight: How many times each pattern counts.
        shuffle: Take the patterns in a new random order in each epoch.
        seed: Fixes the order, the held-out fraction and the dropout.
        callback: Called with the `History` after each epoch. It may return `True` to stop.
        progress: Show a progress bar; "auto" does on long runs in a terminal or notebook.
        jit: Compile the steps. "auto" does where llvmlite is installed and it pays.

    Raises:
        ValueError: The data or the options do not suit the model. Nothing has changed.
        FloatingPointError: Training diverged. The model keeps its last finite weights.

    >>> X, T = mg.datasets.xor()
    >>> net = mg.MLP([2, 4, 1], seed=0)
    >>> mg.fit(net, X, T).stopped
    'converged: the loss is negligible'
    >>> net.classify(X)
    array([0, 1, 1, 0])
    """
    if not isinstance(model, Module):
        raise TypeError(f"fit trains an instance of mg.Module, not {model!r}.")
    if current_mode().traces or current_mode().transforming:
        raise RuntimeError("fit cannot run inside jit, grad or vmap. It compiles by itself.")
    epochs, patience = _count("epochs", epochs, 0), _count("patience", patience, 1)
    tol = None if tol is None else in_range("tol", tol)
    progress, jit = _choice("progress", progress), _choice("jit", jit)
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function of the History, not {callback!r}.")
    method = _method(optimizer, lr, momentum, weight_decay)
    batch_size = (
        _choice("batch_size", batch_size)
        if isinstance(batch_size, str)
        else _count("batch_size", batch_size, 1)
    )

    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        objective = Objective(model, loss, X, T, sample_weight)
    held_out = _held_out(objective, validation, test, rng if shuffle else None)
    monitor = Monitor(objective, held_out, epochs, patience, callback, progress)
    if objective.name == "perceptron" and method is not None:
        if method not in ("adam", "sgd"):
            raise ValueError(f'The perceptron rule is a kind of "sgd", and cannot use "{method}".')
        method = "sgd"
    batch_size = _batch_size(batch_size, method, optimizer, objective)
    if method in _WHOLE_BATCH and jit is True:
        raise ValueError(f'"{method}" is not compiled. Leave out jit=True.')

    modules = model.modules()
    modes = [module.training for module in modules]
    try:
        for module in modules:
            module.training = True
            if isinstance(module, Dropout) and seed is not None:
                module.reseed(rng)
        with switch(grad=True):
            if method in _WHOLE_BATCH:
                minimize(method, objective, monitor, weight_decay, tol)
            else:
                schedule = "auto" if lr is None and method else lr
                if method is not None:
                    rate = _default_rate(method, objective, batch_size) if lr is None else lr
                    options = {"momentum": momentum} if momentum else {}
                    optimizer = _OPTIMIZERS[method](
                        objective.parameters,
                        0 if callable(rate) else rate,
                        weight_decay=weight_decay,
                        **options,
                    )
                elif set(map(id, getattr(optimizer, "params", objective.parameters))).isdisjoint(
                    map(id, objective.parameters)
                ):
                    raise ValueError(
                        "The optimizer holds none of this model's parameters. Make it from "
                        "model.parameters()."
                    )
                elif lr is not None and not callable(lr):
                    optimizer.lr = lr
                order = rng if shuffle else None
                Descent(objective, monitor, optimizer, batch_size, order, schedule, tol, jit).run()
    finally:
        monitor.close()
        for module, mode in zip(modules, modes):
            module.training = mode
        if monitor.history.loss:
            model.target_midpoint = objective.midpoint
    return monitor.history


def _count(name: str, value: Any, least: int) -> int | None:
    whole = isinstance(value, (int, float, np.number)) and value >= least and value % 1 == 0
    if not (value is None or whole):
        raise ValueError(f"{name} must be a whole number from {least} up, or None; not {value!r}.")
    return None if value is None else int(value)


def _choice(name: str, value: Any) -> Any:
    if isinstance(value, str) and value.lower() != "auto":
        raise ValueError(f'The only word that {name} takes is "auto", not {value!r}.')
    return "auto" if isinstance(value, str) else bool(value)


def _method(optimizer: Any, lr: Any, momentum: float, weight_decay: float) -> Any:
    """Return the optimizer's standard name, or `None` for an object. No option is ignored."""
    in_range("weight_decay", weight_decay)
    if not isinstance(optimizer, str):
        if isinstance(optimizer, type) or not hasattr(optimizer, "step"):
            raise TypeError(
                f"optimizer is a name, or an object such as mg.Adam(model.parameters()); not "
                f"{optimizer!r}."
            )
        if momentum or weight_decay:
            raise ValueError("Give momentum and weight_decay to the optimizer object itself.")
        return None
    method = optimizer.lower().replace("-", "")
    if method not in (*_OPTIMIZERS, *_WHOLE_BATCH):
        names = ", ".join([*_OPTIMIZERS, *_WHOLE_BATCH])
        raise ValueError(f"There is no optimizer {optimizer!r}. Choose one of: {names}.")
    if momentum and method not in ("sgd", "rmsprop"):
        raise ValueError(f'"{method}" has no momentum setting. Pass optimizer="sgd" with it.')
    if lr is not None and method in _WHOLE_BATCH:
        raise ValueError(f'"{method}" chooses the length of each step itself. Leave out lr.')
    return method


def _held_out(objective: Objective, validation: Any, test: Any, rng: Any) -> dict[str, Arrays]:
    """Prepare the validation and test data. A fraction is taken out of the training data."""
    held_out = {}
    if isinstance(validation, (int, float, np.number)):
        arrays, n = objective.arrays, len(objective.arrays[0])
        if not (0 < validation < 1 and n > 1):
            raise ValueError(
                f"validation is a pair (X, T), or a fraction between 0 and 1 of two or more "
                f"patterns; not {validation} of {n}."
            )
        cut = n - min(max(round(n * float(validation)), 1), n - 1)
        parts = np.split(rng.permutation(n), [cut]) if rng else (slice(cut), slice(cut, n))
        objective.arrays, held_out["validation_loss"] = (
            tuple(array[rows] for array in arrays) for rows in parts
        )
        validation = None
    for name, pair in (("validation", validation), ("test", test)):
        if pair is not None:
            if not (isinstance(pair, (tuple, list)) and len(pair) == 2):
                raise ValueError(f"{name} must be a pair (X, T).")
            try:
                held_out[f"{name}_loss"] = objective.data(*pair)
            except ValueError as error:
                raise ValueError(f"In the {name} data: {error}") from None
    return held_out


def _batch_size(given: Any, method: str | None, optimizer: Any, objective: Objective) -> int:
    n = len(objective.arrays[0])
    if given != "auto":
        if method in _WHOLE_BATCH and (given or n) < n:
            raise ValueError(f'"{method}" uses all patterns in each step. Leave out batch_size.')
        return min(given or n, n)
    if objective.name == "perceptron":
        return 1
    if method == "rprop" or isinstance(optimizer, Rprop):
        return n
    return -(-n // -(-n // min(max(n // 100, 32), 256)))  # Even batches: no tiny last one.


def _default_rate(method: str, objective: Objective, batch_size: int) -> float:
    if objective.name == "perceptron":
        return 1.0
    if method == "sgd":
        return 0.1 / batch_size if objective.summed else 0.1
    fan_in = max(p.shape[-1] if p.ndim > 1 else 1 for p in objective.parameters)
    return min(0.01, 0.3 / fan_in)
