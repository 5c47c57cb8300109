"""A tour: train two networks, check their gradients three ways, and draw a compute graph."""

from __future__ import annotations

import argparse
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import numpy as np

import minigrad as mg


def patterns() -> tuple[str, np.ndarray, np.ndarray]:
    """Return a description, patterns and their classes."""
    if find_spec("sklearn") is not None:
        from sklearn.datasets import load_digits

        pixels, digits = load_digits(return_X_y=True)
        return (
            "handwritten digits (E. Alpaydin and C. Kaynak, via scikit-learn)",
            pixels / 16,
            digits,
        )
    rng = np.random.default_rng(0)
    classes = rng.integers(0, 10, 1797)
    X = rng.random((10, 64))[classes] + rng.normal(0, 0.4, (len(classes), 64))
    return "generated patterns, since scikit-learn is not installed for its digits", X, classes


def classify() -> None:
    """Train an MLP and an RBF network, and print how they do on patterns that are new to them."""
    description, X, classes = patterns()
    test, train = np.split(np.random.default_rng(0).permutation(len(X)), [len(X) // 4])
    print(f"{len(X):,} {description}: {len(train):,} to train on, {len(test)} to test.\n")

    mlp = mg.MLP([64, 64, 10], output="softmax", seed=0)
    history = mg.fit(mlp, X[train], classes[train], seed=0)
    how = "compiled" if history.compiled else "uncompiled"
    rbf = mg.RBF.from_data(X[train], classes[train], classes=True, seed=0)
    for label, net in (
        (f"MLP 64-64-10, {len(history.loss)} epochs, {how}", mlp),
        (f"RBF network, {len(rbf.centers)} centers", rbf),
    ):
        print(f"{label}: test accuracy {np.mean(net.classify(X[test]) == classes[test]):.1%}")


def check_and_draw(path: Path) -> None:
    """Print the three-way gradient check of a small network, and draw the graph of its loss."""
    net, x, t = mg.MLP([2, 2, 1], output="sigmoid", seed=0), [1.0, 0.0], [1.0]
    print("\nGradient check of a 2-2-1 network: autograd, the delta rule, finite differences.\n")
    print(mg.check_delta_rule(net, x, t))

    loss = mg.sse(net(mg.Tensor([x], name="x")), mg.Tensor([t], name="t")).named("loss")
    loss.backward()
    try:
        mg.draw(loss, path)
    except (ImportError, RuntimeError) as error:
        path = unused(path.with_suffix(".dot"))
        mg.draw(loss, path)
        print(f"\nNo picture was rendered. {error}")
    print(f"\nIts compute graph is in {path}")


def unused(path: Path) -> Path:
    """Number a file name if that is needed to overwrite nothing."""
    names = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    return next(name for name in names if not name.exists())


def main() -> None:
    """Run the tour."""
    parser = argparse.ArgumentParser("python -m minigrad", description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, help="by default minigrad-graph.png")
    picture = parser.parse_args().picture
    classify()
    check_and_draw(picture or unused(Path("minigrad-graph.png")))


if __name__ == "__main__":
    main()
