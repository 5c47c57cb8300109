"""Layers that bring their input to mean 0 and variance 1, by channel or by pattern."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from minigrad.autodiff import Array, DType, Shape, Tensor, assign, value_of
from minigrad.nn.module import Module, Settings, Stored
from minigrad.nn.standard import StandardLayer, parameter, read_size, read_sizes
from minigrad.options import read_amount


def _moments(x: Array, axes: Shape) -> tuple[Array, Array, Array]:
    """Return the mean, the deviations from it, and the variance."""
    # Subtracting one of the values first makes a constant channel exactly 0, despite rounding.
    summed = [axis % x.ndim for axis in axes]
    first = value_of(x)[tuple(slice(1 if axis in summed else None) for axis in range(x.ndim))]
    x = x - first
    mean = x.mean(axes, keepdims=True)
    centered = x - mean
    return first + mean, centered, (centered * centered).mean(axes, keepdims=True)


class BatchNorm(StandardLayer):
    """The base of `BatchNorm1d` and `BatchNorm2d`."""

    _bookkeeping = (*StandardLayer._bookkeeping, "_takes_leftover")
    _layouts: dict[int, str]
    _takes_leftover = False  # `fit` sets it, since an epoch's last batch may be one pattern.

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: DType = np.float64,
    ) -> None:
        self.num_features = count = read_size("num_features", num_features)
        self.eps = read_amount("eps", eps)
        self.momentum = None if momentum is None else read_amount("momentum", momentum)
        if (self.momentum or 0) > 1:
            raise ValueError(f"momentum is a new batch's share, from 0 to 1; not {momentum}.")
        self.affine, self.track_running_stats = bool(affine), bool(track_running_stats)
        self.weight = parameter(np.ones(count), dtype) if affine else None
        self.bias = parameter(np.zeros(count), dtype) if affine else None
        self.running_mean: Array = Tensor(np.zeros(count, dtype)) if track_running_stats else None
        self.running_var: Array = Tensor(np.ones(count, dtype)) if track_running_stats else None
        self.num_batches_tracked: Array = Tensor(np.int64(0)) if track_running_stats else None

    @classmethod
    def _from_settings(cls, settings: Settings, stored: Stored) -> Module:
        if not (settings["affine"] or settings["track_running_stats"]):
            return cls(**settings)
        name = "weight" if settings["affine"] else "running_mean"
        return cls(**settings, dtype=stored(name, (settings["num_features"],)).dtype)

    def _keeps_rows(self, x: Array) -> bool:
        return self.track_running_stats

    def forward(self, x: Array) -> Array:
        """Normalize by the batch's statistics in training, and otherwise by the running ones."""
        x = self._floats(x, self.weight)
        if x.ndim not in self._layouts or x.shape[1] != self.num_features:
            layouts = " or ".join(self._layouts.values()).format(self.num_features)
            raise ValueError(f"{self} takes {layouts}, but its input has shape {x.shape}.")
        shape, count = (-1, *(1,) * (x.ndim - 2)), x.size // self.num_features
        by_batch = self.training and not (count == 1 and self._takes_leftover)
        if by_batch or not self.track_running_stats:
            if count < 2:
                way_out = "model.eval()" if self.track_running_stats else "track_running_stats=True"
                raise ValueError(
                    f"{self} needs two or more values in each channel for a variance, but its "
                    f"input has shape {x.shape}. Leave no row alone in a batch, or use {way_out}."
                )
            mean, centered, variance = _moments(x, (0, *range(2, x.ndim)))
            if self.track_running_stats:
                self._track(value_of(mean), value_of(variance) * (count / (count - 1)))
        else:
            statistics = self.running_mean, self.running_var
            mean, variance = (value_of(s).astype(x.dtype).reshape(shape) for s in statistics)
            centered = x - mean
        scale = 1 / np.sqrt(variance + self.eps)
        if self.weight is None or self.bias is None:
            return centered * scale
        return centered * (scale * self.weight.reshape(shape)) + self.bias.reshape(shape)

    def _track(self, mean: Array, variance: Array) -> None:
        batches = value_of(self.num_batches_tracked) + 1
        assign(self.num_batches_tracked, batches)
        share = 1 / batches if self.momentum is None else self.momentum
        for running, new in ((self.running_mean, mean), (self.running_var, variance)):
            blend = (1 - share) * value_of(running) + share * new.reshape(-1)
            assign(running, blend.astype(running.dtype))


class BatchNorm1d(BatchNorm):
    """Normalize each feature of (batch, features), or each channel of (batch, channels, length).

    Args:
        num_features: The length of the second axis.
        eps: It is added to the variance.
        momentum: Each batch's share in the running statistics; `None` for a plain average.
        affine: Then scale by `weight` and shift by `bias`, which start at 1 and 0.
        track_running_stats: Without them, the batch's own are used outside training too.
        dtype: That of the weights and statistics.

    Attributes:
        running_mean: A tensor that each call in training moves toward the batch's mean.
        running_var: The same for the unbiased variance.
        num_batches_tracked: How many such calls there were.

    >>> layer = mg.BatchNorm1d(1)
    >>> layer([[1.0], [3.0]]).data.round(3).tolist(), layer.running_mean.data
    ([[-1.0], [1.0]], array([0.2]))
    """

    _layouts = {2: "(batch, {0})", 3: "(batch, {0}, length)"}


class BatchNorm2d(BatchNorm):
    """Normalize each channel of (batch, channels, height, width). See `BatchNorm1d`.

    >>> mg.BatchNorm2d(3)(np.ones((2, 3, 4, 4))).shape
    (2, 3, 4, 4)
    """

    _layouts = {4: "(batch, {0}, height, width)"}


class LayerNorm(StandardLayer):
    """Normalize each pattern by itself, over its last axes.

    Args:
        normalized_shape: The lengths of those axes, or of the last one.
        eps: It is added to the variance.
        elementwise_affine: Then scale by `weight` and shift by `bias`, which start at 1 and 0.
        bias: Whether there is that shift.
        dtype: That of the weights.

    >>> mg.LayerNorm(2)([[1.0, 3.0], [9.0, 0.0]]).data.round(3).tolist()
    [[-1.0, 1.0], [1.0, -1.0]]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DType = np.float64,
    ) -> None:
        rank = max(np.size(normalized_shape), 1)
        self.normalized_shape = shape = read_sizes("normalized_shape", normalized_shape, rank)
        self.eps, self.elementwise_affine = read_amount("eps", eps), bool(elementwise_affine)
        self.weight = parameter(np.ones(shape), dtype) if elementwise_affine else None
        self.bias = parameter(np.zeros(shape), dtype) if elementwise_affine and bias else None

    @classmethod
    def _from_settings(cls, settings: Settings, stored: Stored) -> Module:
        if not settings["elementwise_affine"]:
            return cls(**settings)
        return cls(**settings, dtype=stored("weight", tuple(settings["normalized_shape"])).dtype)

    def _keeps_rows(self, x: Array) -> bool:
        return x.ndim > len(self.normalized_shape)

    def forward(self, x: Array) -> Array:
        """Normalize `x`, in training and outside it alike."""
        x, rank = self._floats(x, self.weight), len(self.normalized_shape)
        if x.shape[-rank:] != self.normalized_shape:
            raise ValueError(
                f"{self} takes a shape that ends in {self.normalized_shape}, not {x.shape}."
            )
        _, centered, variance = _moments(x, tuple(range(-rank, 0)))
        y = centered * (1 / np.sqrt(variance + self.eps))
        y = y if self.weight is None else y * self.weight
        return y if self.bias is None else y + self.bias
