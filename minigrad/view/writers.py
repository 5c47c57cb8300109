"""One layer's part of the working: each rule, then the rule with its numbers filled in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from minigrad.nn.activations import Activation
from minigrad.view.layers import Notation
from minigrad.view.numbers import number
from minigrad.view.step import Step
from minigrad.view.typeset import Line

MOST = 8  # Of patterns, of a layer's units and of the terms of a sum. The rest is left out.
_BASES = {
    "gaussian": "exp(−{r}² / (2 × {s}²))",
    "multiquadric": "√(1 + {r}² / {s}²)",
    "inverse_multiquadric": "1 / √(1 + {r}² / {s}²)",
    "thin_plate": "({r} / {s})² × ln({r} / {s})",
}
_SLOPES = {"tanh": "(1 − {y}²)", "sigmoid": "{y} × (1 − {y})"}


def factor(x: Any) -> str:
    """Write a number to stand in a product, in brackets if it needs them."""
    text = number(x)
    return f"({text})" if "-" in text or "e" in text else text


def joined(terms: Iterable[str], separator: str = " + ") -> str:
    """Join terms, cutting a long list short."""
    shown = list(islice(terms, MOST + 1))
    return separator.join(shown if len(shown) <= MOST else [*shown[: MOST // 2], "…"]) or "0"


def total(terms: Iterable[str]) -> str:
    """Write a sum to stand in a product."""
    text = joined(terms)
    return f"({text})" if " + " in text else text


def _products(a: Any, b: Any) -> Iterator[str]:
    return (f"{factor(u)} × {factor(v)}" for u, v in zip(a, b))


def _beta(f: Activation) -> str:
    return f"{factor(f.constants['beta'])} × " if f.name and "beta" in f.constants else ""


def _error(notation: Notation, target: str, output: str) -> str:
    return f"({target} − {output})" if notation.sign < 0 else f"({output} − {target})"


class Writer:
    """Writes the lines of one layer. In its rules, j is one of its units, and i an input."""

    def __init__(self, step: Step, index: int) -> None:
        s, depth = step.notation, len(step.layers)
        self.step, self.s, self.worked = step, s, step.layers[index]
        self.layer = self.worked.layer
        self.above = step.layers[index + 1] if index + 1 < depth else None
        self.units = range(min(len(self.layer.weight), MOST))
        self.x, self.y = s.signal(index, depth + 1), s.signal(index + 1, depth + 1)
        self.w = s.hidden_weight if self.above else "w"
        self.w_above = s.hidden_weight if index + 2 < depth else "w"
        self.i = s.indices[1 if index and not self.above else 0]
        self.j = s.indices[1 if self.above else 2]
        self.toward = "+" if s.sign < 0 else "−"
        self.title = (
            "Hidden layer" + f" {index + 1}" * (depth > 2) if self.above else "Output layer"
        )

    def forward(self, p: int) -> Iterator[Line]:
        """Write each unit's net input and output, for pattern `p`."""
        layer, worked, i, j = self.layer, self.worked, self.i, self.j
        bias = f" + {self.w}_{{{j}0}}" * (layer.bias is not None)
        net = f"net_{{{j}}} = Σ_{{{i}}} {self.w}_{{{j}{i}}} {self.x}_{{{i}}}{bias}"
        yield Line(1, self.title, f"{net}; {self.y}_{{{j}}} = f(net_{{{j}}})")
        for u in self.units:
            links = layer.links[u]
            terms = joined(_products(layer.weight[u, links], worked.input[p, links]))
            terms += "" if layer.bias is None else f" + {factor(layer.bias[u])}"
            yield Line(2, formula=f"net_{{{u + 1}}} = {terms} = {number(worked.net[p, u])}")
        for u in self.units:
            f, net = layer.unit(u), worked.net[p, u]
            argument = _beta(f) + factor(net) if _beta(f) else number(net)
            applied = f"{f.name or 'f'}({argument})"
            if f.name == "softmax":
                with np.errstate(over="ignore"):
                    powers = np.exp(f.constants.get("beta", 1) * worked.net[p])
                applied = f"exp({argument}) / {factor(powers.sum())}"
            steps = [applied] * (f.name != "linear" or bool(f.constants))
            yield self._equation(self.y, u, steps, worked.output[p, u])

    def backward(self, p: int) -> Iterator[Line]:
        """Write each unit's delta, for pattern `p`."""
        s, worked, j = self.s, self.worked, self.j
        if self.layer.activation.name == "softmax":
            yield from self._softmax(p)
            return
        if worked.slope is None and not self.step.perceptron:
            partial = "−" * (s.sign < 0) + f"∂{s.loss}/∂net_{{{j}}}"
            yield Line(1, self.title, f"{s.delta}_{{{j}}} = {partial}")
            yield from (self._equation(s.delta, u, [], worked.delta[p, u]) for u in self.units)
            return
        slopes = {self._slope(u, f"{self.y}_{{{j}}}", f"f′(net_{{{j}}})") for u in self.units}
        slope = slopes.pop() if len(slopes) == 1 else f"f′(net_{{{j}}})"
        title = "Perceptron rule" if self.step.perceptron else self.title
        yield Line(1, title, f"{s.delta}_{{{j}}} = {self._product(slope, self._blame_rule())}")
        for u in self.units:
            known = "" if self.step.perceptron else factor(worked.slope[p, u])
            slope = self._slope(u, factor(worked.output[p, u]), known)
            steps = [self._product(slope, self._blame(p, u))]
            yield self._equation(s.delta, u, steps, worked.delta[p, u])

    def update(self) -> Iterator[Line]:
        """Write the change of each weight and bias."""
        s, layer, worked, i, j = self.s, self.layer, self.worked, self.i, self.j
        w, change = f"{self.w}_{{{j}{i}}}", f"{s.rate} {s.delta}_{{{j}}} {self.x}_{{{i}}}"
        yield Line(1, self.title, f"{w} ← {w} {self.toward} {change}")
        for u in self.units:
            if layer.bias is not None:
                terms = _products(worked.delta[:, u], np.ones(len(worked.delta)))
                old, new, fixed = layer.bias[u], worked.bias.new[u], layer.frozen_bias[u]
                yield self._change(self._entry(self.w, u, -1), old, total(terms), new, fixed)
            for v in np.flatnonzero(layer.links[u])[:MOST]:
                terms = _products(worked.delta[:, u], worked.input[:, v])
                old, new = layer.weight[u, v], worked.weight.new[u, v]
                fixed = layer.frozen_weight[u, v]
                yield self._change(self._entry(self.w, u, v), old, total(terms), new, fixed)

    def _softmax(self, p: int) -> Iterator[Line]:
        """Each output depends on every net input, so the mean error is taken off each error."""
        worked, y, e = self.worked, f"{self.y}_{{{self.j}}}", f"e_{{{self.j}}}"
        beta, mean = _beta(self.layer.activation), worked.output[p] @ worked.blame[p]
        rule = f"{self.s.delta}_{{{self.j}}} = {beta}{y} × ({e} − Σ {self.y} e)"
        yield Line(1, self.title, f"{e} = {self._blame_rule()}; {rule}")
        for u in self.units:
            filled = f"{beta}{factor(worked.output[p, u])} × ({self._blame(p, u)} − {factor(mean)})"
            yield self._equation(self.s.delta, u, [filled], worked.delta[p, u])

    def _slope(self, unit: int, y: str, otherwise: str) -> str:
        """Write f′ in terms of the output where the lectures do. A factor of 1 is left out."""
        f = self.layer.unit(unit)
        if self.step.perceptron or (f.name == "linear" and not f.constants):
            return ""
        return _beta(f) + _SLOPES[f.name].format(y=y) if f.name in _SLOPES else otherwise

    def _product(self, slope: str, blame: str) -> str:
        return " × ".join(filter(None, (slope, blame) if self.above else (blame, slope)))

    def _blame_rule(self) -> str:
        s, j = self.s, self.j
        if self.above is None:
            return _error(s, f"{s.target}_{{{j}}}", f"{s.output}_{{{j}}}")
        return f"Σ_{{k}} {self.w_above}_{{k{j}}} {s.delta}_{{k}}"

    def _blame(self, p: int, unit: int) -> str:
        """Write the derivative of the loss by a unit's output, with the notation's sign."""
        if self.above is None:
            target, output = self.step.t[p, unit], self.worked.output[p, unit]
            return _error(self.s, factor(target), factor(output))
        links = self.above.layer.links[:, unit]
        return total(_products(self.above.layer.weight[links, unit], self.above.delta[p, links]))

    def _equation(self, symbol: str, unit: int, steps: list[str], result: Any) -> Line:
        return Line(2, formula=" = ".join([f"{symbol}_{{{unit + 1}}}", *steps, number(result)]))

    def _entry(self, symbol: str, unit: int, source: int) -> str:
        return f"{symbol}_{{{unit + 1}{',' * int(source >= 9)}{source + 1}}}"

    def _change(self, symbol: str, old: Any, change: str, new: Any, frozen: Any) -> Line:
        if frozen:
            return Line(2, "frozen", f"{symbol} = {number(old)}")
        filled = f"{number(old)} {self.toward} {factor(self.step.lr)} × {change}"
        return Line(2, formula=f"{symbol} ← {filled} = {number(new)}")


class RadialWriter(Writer):
    """Writes the lines of a layer of radial units."""

    def forward(self, p: int) -> Iterator[Line]:
        layer, worked, j = self.layer, self.worked, self.j
        radial: Any = layer.radial
        scaled = np.any(radial.scale != 1)
        offset = f"({self.x} − c_{{{j}}}) / scale" if scaled else f"{self.x} − c_{{{j}}}"
        basis = _BASES[radial.basis] + " / {sum}" * radial.normalized
        plain = radial._replace(centers=layer.weight, width=layer.bias, normalized=False)
        summed = factor(plain.respond(worked.input[p]).sum())
        rule = basis.format(r=f"net_{{{j}}}", s=f"σ_{{{j}}}", sum="sum")
        yield Line(1, self.title, f"net_{{{j}}} = ‖{offset}‖; {self.y}_{{{j}}} = {rule}")
        for u in self.units:
            squares = (
                f"(({number(x)} − {factor(c)}) / {number(scale)})²"
                if scaled
                else f"({number(x)} − {factor(c)})²"
                for x, c, scale in zip(worked.input[p], layer.weight[u], radial.scale)
            )
            yield self._equation("net", u, [f"√({joined(squares)})"], worked.net[p, u])
        for u in self.units:
            filled = basis.format(r=factor(worked.net[p, u]), s=factor(layer.width(u)), sum=summed)
            yield self._equation(self.y, u, [filled], worked.output[p, u])

    def backward(self, p: int) -> Iterator[Line]:
        yield Line(1, self.title, f"a_{{{self.j}}} = {self.y}_{{{self.j}}} {self._blame_rule()}")
        for u in self.units:
            filled = f"{factor(self.worked.output[p, u])} × {self._blame(p, u)}"
            yield self._equation("a", u, [filled], self.worked.delta[p, u])

    def update(self) -> Iterator[Line]:
        layer, worked, i, j = self.layer, self.worked, self.i, self.j
        radial: Any = layer.radial
        c, sigma, shared = f"c_{{{j}{i}}}", f"σ_{{{j}}}", layer.bias.size == 1
        lectures = radial.basis == "gaussian" and not radial.normalized and all(radial.scale == 1)
        pull = f"a_{{{j}}} ({self.x}_{{{i}}} − {c}) / {sigma}²"
        yield self._rule("Centers", c, pull if lectures else "")
        for u in self.units:
            for v in range(min(layer.weight.shape[1], MOST)):
                old, new = layer.weight[u, v], worked.weight.new[u, v]
                terms = (
                    f"{factor(a)} × ({number(x)} − {factor(old)}) / {factor(layer.width(u))}²"
                    for a, x in zip(worked.delta[:, u], worked.input[:, v])
                )
                change = (
                    total(terms) if lectures else factor(self.s.sign * worked.weight.gradient[u, v])
                )
                yield self._change(
                    self._entry("c", u, v), old, change, new, layer.frozen_weight[u, v]
                )
        pull = f"Σ_{{{j}}} " * shared + f"a_{{{j}}} net_{{{j}}}² / {'σ' if shared else sigma}³"
        yield self._rule("Widths", "σ" if shared else sigma, pull if lectures else "")
        for u in [0] if shared else self.units:
            old, new, units = layer.width(u), worked.bias.new.flat[u], slice(None) if shared else u
            terms = (
                f"{factor(a)} × {factor(distance)}² / {factor(old)}³"
                for a, distance in zip(worked.delta[:, units].flat, worked.net[:, units].flat)
            )
            change = (
                total(terms) if lectures else factor(self.s.sign * worked.bias.gradient.flat[u])
            )
            symbol = "σ" if shared else f"σ_{{{u + 1}}}"
            yield self._change(symbol, old, change, new, np.ravel(layer.frozen_bias)[u])

    def _rule(self, title: str, symbol: str, pull: str) -> Line:
        """Write an update with the lectures' `pull`, or else with the partial derivative."""
        partial = f"∂{self.s.loss}/∂{symbol}"
        pull = pull or (f"(−{partial})" if self.s.sign < 0 else partial)
        return Line(1, title, f"{symbol} ← {symbol} {self.toward} {self.s.rate} {pull}")
