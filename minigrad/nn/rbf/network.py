"""The radial basis function network."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from minigrad.autodiff import (
    Array,
    DType,
    Seed,
    Table,
    Tensor,
    as_array,
    column_names,
    current_mode,
)
from minigrad.autodiff.transforms.batching import generator
from minigrad.data import Scale, as_numbers, as_rows, require_columns, two_labels
from minigrad.engine.graph import next_number
from minigrad.nn.blocks import in_blocks
from minigrad.nn.layers import Linear
from minigrad.nn.module import Module, Settings, Stored, mark_scope
from minigrad.nn.parameters import as_mask, freeze
from minigrad.nn.rbf import options, widths
from minigrad.nn.rbf.bases import BASES, RadialUnits, monomials
from minigrad.nn.rbf.hybrid import METHODS, Learner
from minigrad.nn.rbf.output import Solution, cross_validated
from minigrad.ops.elementwise.rules import as_real
from minigrad.options import read_amount, read_count, read_name


class RBF(Module):
    """A layer of radial units, each answering to its distance from a center, and a linear layer.

    Args:
        centers: A row for each unit.
        width: σ: one number, one for each unit, or the rule "max", "average" or "nearest".
        n_out: The number of outputs.
        basis: "gaussian", "multiquadric", "inverse_multiquadric", "thin_plate", "linear", "cubic"
            or "quintic".
        normalized: Divide the hidden outputs by their sum.
        seed: Fixes the initial output weights.
        dtype: The float type of the parameters.
        degree: That of a polynomial in the inputs which is added to the output. 0 is the bias.

    Attributes:
        centers: A tensor of shape (units, inputs).
        width: A tensor of shape () or (units,).
        output: The output layer, a `Linear`.
        polynomial: With a `degree`, the `Linear` that weighs the terms. They are products of the
            inputs, each less its entry in `domain[0]` and over that in `domain[1]`.

    >>> net = mg.RBF([[0, 0], [1, 1]], width="max", seed=0)
    >>> net.hidden([0, 1]).data.round(4)
    array([0.3679, 0.3679])
    """

    degree = 0
    _compared = ("basis", "normalized")

    def __init__(
        self,
        centers: Array,
        width: Array,
        n_out: int = 1,
        basis: str = "gaussian",
        normalized: bool = False,
        seed: Seed = None,
        dtype: DType = np.float64,
        degree: int = 0,
    ) -> None:
        self._input_columns = column_names(centers)
        centers = options.read_centers(centers)
        if isinstance(width, str):
            width = widths.by_rule(read_name("width", width, widths.RULES), centers)
        self.basis, self.normalized = read_name("basis", basis, BASES), bool(normalized)
        self.centers = Tensor(centers, True, dtype=dtype)
        self.width = Tensor(options.read_width(width, len(centers)), True, dtype=dtype)
        self.output = Linear(len(centers), n_out, seed=seed, dtype=dtype)
        self.scale = Tensor(np.ones(centers.shape[1]), name="input_scale", dtype=dtype)
        self._n_in = centers.shape[1]
        if terms := options.count_terms(degree, self._n_in) - 1:
            self.degree, self.polynomial = int(degree), Linear(terms, n_out, False, seed, dtype)
            self.domain = Tensor(np.outer([0, 1], np.ones(self._n_in)), dtype=dtype)

    @classmethod
    def from_data(
        cls,
        X: Table,
        T: Table,
        centers: Array = "auto",
        method: str = "kmeans",
        width: Array = "auto",
        basis: str = "gaussian",
        ridge: Any = "auto",
        classes: bool = False,
        seed: Seed = None,
        *,
        goal: float | None = None,
        normalized: bool = False,
        sample_weight: Table = None,
        degree: int = 0,
        _solutions: list[Solution] | None = None,
    ) -> RBF:
        """Place the centers, set the width and solve for the output weights.

        Whatever is "auto" is chosen by leave-one-out error. A float32 `X` gives a float32 network.

        Args:
            X: The patterns, as rows.
            T: A number or a row of targets for each.
            centers: A count, an array, "all" for every distinct pattern, or "auto".
            method: "kmeans", "random", or "ols" to grow by orthogonal least squares.
            width: A number, "max", "average", "nearest", or "auto", which sets `input_scale` too.
            basis: As for `RBF`.
            ridge: λ in Σ (t − z)² + λ Σ w². With `goal`, or with both `centers` and `width`
                given, "auto" is 0.
            classes: Read `T` as class numbers, and give each class an output.
            seed: Fixes the samples and the start of k-means.
            goal: Grow by "ols" until the mean squared error is this low; `centers` is the most.
            normalized: As for `RBF`.
            sample_weight: How many times each pattern counts.
            degree: As for `RBF`.

        >>> x = np.linspace(-3, 3, 40)
        >>> mg.RBF.from_data(x, np.sin(x), seed=0).predict([np.pi / 6]).round(4)
        array([0.5])
        """
        dtype = np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
        degree = read_count("degree", degree, 0) or 0
        given = options.read_patterns(X, T, classes, sample_weight)
        patterns = given.merged()
        columns = column_names(X) or column_names(centers)
        require_columns(centers, columns, "centers")
        centers = options.read_placement(centers, patterns)
        method = read_name("method", method, METHODS)
        basis = read_name("basis", basis, BASES)
        if isinstance(width, str):
            width = read_name("width", width, ("auto", *widths.RULES))
            width = None if width == "auto" else width
        else:
            width = options.read_width(width, len(centers) if np.ndim(centers) else None)
        if isinstance(ridge, str):
            read_name("ridge", ridge, ["auto"])
            ridge = None if goal is None and (centers is None or width is None) else 0.0
        else:
            ridge = read_amount("ridge", ridge)
        if goal is not None:
            goal, method = read_amount("goal", goal), "ols"
            centers = len(centers) if centers is patterns.X else centers
            if np.ndim(centers) or isinstance(width, str) or normalized:
                raise ValueError(
                    "Growing to a goal picks the centers one by one, so it takes no array of "
                    'centers, no width rule and no normalized=True. Give the width, or "auto".'
                )

        # The outputs share one width and ridge, so each must count alike in choosing them.
        center, unit = Scale.of(patterns.T, np.ones(len(patterns.T)))
        spread = 1.0 if classes or goal is not None else np.maximum(unit, 1e-15 * abs(center))
        if (terms := options.count_terms(degree, patterns.X.shape[1])) > len(patterns.X):
            raise ValueError(
                f"A polynomial of degree {degree} has {terms} terms, but X has only "
                f"{len(patterns.X)} distinct patterns. Lower the degree."
            )
        rng, eps = generator(seed), float(np.finfo(dtype).eps)
        even = patterns._replace(T=patterns.T / spread)
        learner = Learner(even, basis, normalized, degree, width, ridge, eps, rng)
        # Different targets for one input leave an error that no network removes.
        aim = None if goal is None else max(goal - given.variance() + patterns.variance(), 0)
        solution = learner.learn(centers, method, aim)
        units, weights, (bias, *trend) = solution.units, solution.weights, solution.trend
        if _solutions is not None:  # For an estimator, which needs the leave-one-out outputs.
            scored = (
                solution
                if solution.left_out
                else cross_validated(units, learner.sample, ridge, eps)
            )
            _solutions.append(scored)

        net = cls(units.centers, units.width, len(bias), basis, normalized, 0, dtype, degree)
        if trend:
            net.domain.data, net.polynomial.weight.data = units.domain, (np.array(trend) * spread).T
        net.input_scale = units.scale
        net.output.load_state_dict({"weight": (weights * spread).T, "bias": bias * spread})
        net.target_midpoint = float(given.T.min() + given.T.max()) / 2
        net._input_columns, net._target_columns = columns, column_names(T)
        net._target_labels = two_labels(given.T) if len(bias) == 1 else ()
        if learner.is_capped and len(units.centers) < len(patterns.X) and centers is None:
            warnings.warn(
                f"The error was still falling fast at {len(units.centers):,} centers, the most "
                'that "auto" takes. For a closer fit, give centers a larger count.',
                stacklevel=2,
            )
        if ridge == 0 and len(units.centers) >= len(patterns.X) and goal is None:
            miss = np.abs((net.predict(patterns.X) - patterns.T) / spread).max()
            if not miss <= eps**0.4 + 10 * eps * np.abs(even.T).max():
                warnings.warn(
                    f"The interpolant misses a target by {miss:.2g} of the targets' deviation: its "
                    "units are too alike to be told apart in rounding. Take a smaller width, or "
                    'basis="thin_plate" with degree=1; or ridge="auto" with width="auto".',
                    stacklevel=2,
                )
        if goal is not None:
            error = np.average((net.predict(given.X) - given.T) ** 2, 0, given.weight).mean()
            if error > goal + eps * given.variance():
                warnings.warn(
                    f"With {len(units.centers)} units the mean squared error is {error:.3g}, above "
                    f"the goal of {goal:.3g}. Allow more centers, or try a smaller width.",
                    stacklevel=2,
                )
        return net

    def _get_settings(self) -> Settings:
        sizes = [self.centers.shape[1], *self.output.weight.shape[::-1]]
        settings = {"sizes": sizes, "basis": self.basis, "normalized": self.normalized}
        return settings | ({"degree": self.degree} if self.degree else {})

    @classmethod
    def _from_settings(cls, settings: Settings, stored: Stored) -> Module:
        n_in, units, n_out = settings["sizes"]
        centers = np.zeros_like(stored("centers", (units, n_in)))
        stored("output.weight", (n_out, units))
        width = np.ones_like(stored("width"))  # Training may have made a width negative.
        kind = settings["basis"], settings["normalized"]
        return cls(centers, width, n_out, *kind, 0, centers.dtype, settings.get("degree", 0))

    @property
    def input_scale(self) -> np.ndarray:
        """What divides each feature's part of a distance. Training leaves it as it is."""
        return self.scale.data

    @input_scale.setter
    def input_scale(self, scale: Any) -> None:
        scale = as_numbers(scale, "input_scale")
        if scale.shape not in ((), self.scale.shape) or not np.all(scale > 0):
            raise ValueError(f"input_scale is one positive number, or {self._n_in}; not {scale}.")
        self.scale.data = np.broadcast_to(scale, self.scale.shape)

    def hidden(self, X: Table) -> Tensor:
        """Return the output of each radial unit, for one pattern or rows of them."""
        require_columns(X, self._input_columns)
        x, first = as_rows(as_array(X), self._n_in), next_number()
        if x.dtype != (dtype := self.centers.dtype):
            x = as_real(x).astype(dtype)
        units = RadialUnits(self.centers, self.width, self.scale, self.basis, self.normalized)
        return mark_scope(units.respond(x), "radial units", first)

    def _keeps_rows(self, x: Array) -> bool:
        return x.ndim > 1

    def forward(self, x: Array) -> Array:
        """Return the output for one pattern or rows of them."""
        output = self.output(self.hidden(x))
        if not self.degree:
            return output
        x = as_rows(as_array(x), self._n_in).astype(self.centers.dtype)
        return output + self.polynomial(monomials(x, self.degree, self.domain))

    def predict(self, X: Table) -> np.ndarray:
        """Return the output for one pattern or rows of them, as an ndarray."""
        if current_mode().traces:
            return super().predict(X)
        X = self._read(X, self.centers.dtype)
        return in_blocks(self, X, len(self.centers), fewest=1)

    def freeze(self, centers: Array = True, width: Array = True) -> RBF:
        """Say which of the centers and widths training never changes: a bool, or a 0/1 array.

        >>> net = mg.RBF([0.0, 1.0], 0.5, seed=0).freeze(centers=True, width=False)
        """
        width = as_mask(width, self.width.shape, "width")
        freeze(self.centers, centers)
        freeze(self.width, width)
        return self

    def __repr__(self) -> str:
        n_out, n_units = self.output.weight.shape
        kind = (
            "normalized " * self.normalized
            + self.basis
            + f", degree {self.degree}" * bool(self.degree)
        )
        return f"<RBF {self._n_in}-{n_units}-{n_out}, {kind}>"
