"""The multilayer perceptron."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from minigrad.autodiff import (
    Array,
    DType,
    Seed,
    Table,
    Tensor,
    assign,
    current_mode,
    is_tracked,
    value_of,
)
from minigrad.autodiff.transforms.batching import generator
from minigrad.data import as_numbers, require_columns, require_finite
from minigrad.engine.graph import next_number
from minigrad.nn import activations
from minigrad.nn.blocks import in_blocks
from minigrad.nn.layers import Dropout, Linear
from minigrad.nn.module import Module, Settings, Stored, mark_scope
from minigrad.nn.parameters import checksums, frozen


class MLP(Module):
    """Fully connected layers, each followed by its activation.

    Args:
        sizes: The number of inputs, of units in each hidden layer, and of outputs.
        activation: That of the hidden layers, or a list with one for each. See `mg.activation`.
        output: The activation of the output layer.
        bias: Whether the units have biases.
        dropout: The share of the hidden outputs that each training step leaves out.
        seed: Fixes the initial weights and the dropout.
        dtype: The float type of the weights.

    Attributes:
        layers: A `Linear` for each layer.
        activations: The activation of each layer, the output's last.
        dropout: The `Dropout` behind the hidden layers, or `None`.

    >>> net = mg.MLP([2, 4, 1], output="sigmoid", seed=0)
    >>> net, net.predict(np.eye(2)).shape
    (MLP([2, 4, 1], activation=[tanh], output=sigmoid), (2, 1))
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Any = "tanh",
        output: Array = "linear",
        bias: bool = True,
        dropout: float = 0,
        seed: Seed = None,
        dtype: DType = np.float64,
    ) -> None:
        if np.ndim(sizes) != 1 or len(sizes) < 2:
            raise ValueError(
                f"sizes lists the inputs, any hidden layers and the outputs, as in [2, 4, 1]; "
                f"not {sizes!r}."
            )
        depth = len(sizes) - 2
        if not isinstance(activation, (list, tuple)):
            activation = [activations.activation(activation)] * depth
        if len(activation) != depth:
            raise ValueError(
                f"activation lists {len(activation)}, but needs one for each of the {depth} hidden "
                "layers. The last layer's is output=, and mg.activation([...]) sets one per unit."
            )
        rng = generator(seed)
        self.layers = [Linear(n_in, n_out, bias, rng, dtype) for n_in, n_out in pairwise(sizes)]
        self.activations = [activations.activation(each) for each in (*activation, output)]
        for each, width in zip(self.activations, sizes[1:]):
            each.check_width(width)
        if (self.activations[0].name, self.activations[-1].name) == ("tanh", "softmax"):
            _start_off_center(self.layers[0], self.layers[-1])
        self.dropout = Dropout(dropout, rng) if dropout else None
        self._n_in = int(sizes[0])
        self.output_range = self.activations[-1].bounds
        self._drawn = Tensor(checksums(self.parameters()))

    @classmethod
    def from_weights(
        cls,
        weights: Sequence[Any],
        biases: Sequence[Any] | None = None,
        activation: Any = "tanh",
        output: Array = "linear",
        links: Sequence[Any] | None = None,
    ) -> MLP:
        """Build a network from a textbook's numbers, which are copied.

        Args:
            weights: An (out, in) matrix for each layer. If all are float32, so is the network.
            biases: A vector for each layer. `None`, for all or for one, means no biases.
            activation: As for `MLP`.
            output: As for `MLP`.
            links: For each layer, a 0/1 matrix of the links that exist, or `None` for all.

        >>> mg.MLP.from_weights([[[1, 1]]], [[-1.5]], output="heaviside").predict([[0, 1], [1, 1]])
        array([[0.],
               [1.]])
        """
        single = all(getattr(matrix, "dtype", None) == np.float32 for matrix in weights)
        dtype = np.float32 if single else np.float64
        matrices = [np.array(as_numbers(w, "weights", dtype), order="C") for w in weights]
        _check_chain(matrices)
        for name, given in (("biases", biases), ("links", links)):
            if given is not None and len(given) != len(matrices):
                raise ValueError(
                    f"There are {len(matrices)} weight matrices, but {len(given)} entries in "
                    f"{name}. Give a list with one for each layer."
                )
        sizes = [matrices[0].shape[1], *map(len, matrices)]
        net = cls(sizes, activation, output, seed=0, dtype=dtype)
        net._drawn = None
        for i, layer in enumerate(net.layers):
            assign(layer.weight, matrices[i])
            if biases is None or biases[i] is None:
                layer.bias = None
            else:
                assign(layer.bias, _bias_vector(biases[i], i, matrices[i]))  # type: ignore[arg-type]
            if links is not None and links[i] is not None:
                layer.connect(links[i])
        return net

    def _get_settings(self) -> Settings:
        return {
            "sizes": self.sizes,
            "activations": [each.spec() for each in self.activations],
            "bias": [layer.bias is not None for layer in self.layers],
            "dropout": self.dropout.p if self.dropout else 0,
        }

    @classmethod
    def _from_settings(cls, settings: Settings, stored: Stored) -> Module:
        sizes, (*hidden, output) = settings["sizes"], settings["activations"]
        weights = [stored(f"layers.{i}.weight", x[::-1]) for i, x in enumerate(pairwise(sizes))]
        net = cls(sizes, hidden, output, True, settings["dropout"], seed=0, dtype=weights[0].dtype)
        for layer, has_bias in zip(net.layers, settings["bias"], strict=True):
            layer.bias = layer.bias if has_bias else None
        return net

    @property
    def sizes(self) -> list[int]:
        """The number of inputs, and of units in each layer."""
        return [self.layers[0].weight.shape[1], *(len(layer.weight) for layer in self.layers)]

    def uniform_layer(self) -> int | None:
        """Return the index of a hidden layer whose units start equal and stay equal, if any."""
        for i, (layer, above) in enumerate(pairwise(self.layers)):
            parts = [p for p in (layer.weight, layer.bias) if p is not None]
            units = [*map(value_of, parts), value_of(above.weight).T]
            if len(units[0]) > 1 and all((x[0] == x[1]).all() and (x == x[0]).all() for x in units):
                masked = any(frozen(p) is not None for p in (*parts, above.weight))
                if not (masked or self.dropout or self.activations[i].units):
                    return i
        return None

    def signals(self, x: Array) -> list[tuple[Tensor, Tensor]]:
        """Do a forward pass, and return each layer's net input and output.

        >>> mg.MLP.from_weights([[[2.0]]], output="relu").signals([-1.0])
        [(Tensor([-2.], requires_grad=True), Tensor([0.], requires_grad=True))]
        """
        if type(x) is not Tensor:
            require_columns(x, self._input_columns)
        signals: list[tuple[Tensor, Tensor]] = []
        for layer, activation in zip(self.layers, self.activations):
            if signals and self.dropout is not None:
                x = self.dropout(x)
            first = next_number()
            net = layer.forward(x)
            x = mark_scope(activation(net), f"layers.{len(signals)}", first)
            signals.append((net, x))
        return signals

    def _keeps_rows(self, x: Array) -> bool:
        return x.ndim > 1 and all(each.keeps_rows for each in self.activations)

    def forward(self, x: Array) -> Array:
        """Return the output for one pattern or rows of them."""
        return self.signals(x)[-1][1]

    def predict(self, X: Table) -> np.ndarray:
        """Return the output for one pattern or rows of them: an ndarray, with no dropout."""
        if is_tracked(X) or current_mode().traces:
            return super().predict(X)
        X = self._read(X, self.layers[0].weight.dtype)
        return in_blocks(self, X, max(self.sizes), fewest=512)

    def __repr__(self) -> str:
        *hidden, output = self.activations
        dropout = "" if self.dropout is None else f", dropout={self.dropout.p}"
        return f"MLP({self.sizes}, activation={hidden}, output={output}{dropout})"


def _start_off_center(first: Linear, last: Linear) -> None:
    """Spread a classifier's first biases over ±1.5, and double its last weights.

    Near 0 a tanh unit is nearly linear, and cross-entropy is content with that. Units that start
    on the curved part, and whose outputs count for more, generalize better.
    """
    if first.bias is not None:
        assign(first.bias, value_of(first.bias) * (1.5 * first.weight.shape[1] ** 0.5))
    assign(last.weight, value_of(last.weight) * 2)


def _check_chain(matrices: list[np.ndarray]) -> None:
    if not matrices or any(matrix.ndim != 2 for matrix in matrices):
        raise ValueError(
            "weights is a list with one (out, in) matrix for each layer, but its entries have "
            f"shapes {[matrix.shape for matrix in matrices]}. One unit is written [[[w1, w2]]]."
        )
    for i, matrix in enumerate(matrices):
        require_finite(matrix, f"weights[{i}]")
        if i and matrix.shape[1] != len(matrices[i - 1]):
            raise ValueError(
                f"weights[{i}] has shape {matrix.shape}, but the layer before it has "
                f"{len(matrices[i - 1])} units. Each matrix is (out, in): is one transposed?"
            )


def _bias_vector(given: Any, i: int, matrix: np.ndarray) -> np.ndarray:
    vector = as_numbers(given, "biases", matrix.dtype).flatten()
    if len(vector) != len(matrix):
        raise ValueError(
            f"biases[{i}] has {len(vector)} entries, but weights[{i}] has shape {matrix.shape}. "
            "Each matrix is (out, in), with one bias for each row."
        )
    require_finite(vector, f"biases[{i}]")
    return vector
