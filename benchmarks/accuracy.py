"""Test error and training time of minigrad's defaults, beside scikit-learn's and SciPy's.

Run `python benchmarks/accuracy.py`; `--quick` only checks that it works. It prints Markdown.
No contender is tuned. The peers get standardized features and targets, which they need, and
minigrad gets the raw data.
"""

import argparse
import json
import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np
from scipy.interpolate import RBFInterpolator
from sklearn import datasets, neural_network, svm
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import minigrad as mg
from minigrad import sklearn as ours


class Interpolator(BaseEstimator):
    """SciPy's `RBFInterpolator`. It refuses repeated patterns and constant features, so they go."""

    def __init__(self, classes):
        self.classes = classes

    def fit(self, X, y):
        X, first = np.unique(X, axis=0, return_index=True)
        T = np.eye(y.max() + 1)[y] if self.classes else y
        self.varies_ = np.ptp(X, axis=0) > 0
        self.function_ = RBFInterpolator(X[:, self.varies_], T[first])
        return self

    def predict(self, X):
        outputs = self.function_(X[:, self.varies_])
        return outputs.argmax(axis=1) if self.classes else outputs


def contenders(classes, seed):
    def scaled(model):
        model = make_pipeline(StandardScaler(), model)
        return model if classes else TransformedTargetRegressor(model, transformer=StandardScaler())

    kind = "Classifier" if classes else "Regressor"
    return {
        "minigrad MLP": getattr(ours, f"MLP{kind}")(random_state=seed),
        "minigrad RBF": getattr(ours, f"RBF{kind}")(random_state=seed),
        "scikit-learn MLP": scaled(getattr(neural_network, f"MLP{kind}")(random_state=seed)),
        "scikit-learn SVM": scaled(svm.SVC() if classes else svm.SVR()),
        "SciPy RBF": scaled(Interpolator(classes)),
    }


def shipped(load, seed):
    return train_test_split(*load(return_X_y=True), random_state=seed)


def generated(make, n, noise, seed):
    return train_test_split(
        *make(n + 2000, noise=noise, random_state=seed), train_size=n, shuffle=False
    )


def twonorm(n, noise, random_state):
    rng = np.random.default_rng(random_state)
    y = rng.integers(2, size=n)
    return noise * rng.normal(size=(n, 20)) + (2 * y[:, None] - 1) * 2 / 20**0.5, y


def ringnorm(n, noise, random_state):
    rng = np.random.default_rng(random_state)
    y, X = rng.integers(2, size=n), noise * rng.normal(size=(n, 20))
    return np.where(y[:, None], X + 1 / 20**0.5, 2 * X), y


def sine(n, noise, random_state):
    rng = np.random.default_rng(random_state)
    X = rng.uniform(-np.pi, np.pi, (n, 1))
    return X, np.sin(X[:, 0]) + noise * rng.normal(size=n)


def spirals(seed):
    X, T = mg.datasets.spirals()
    y = T.ravel().astype(int)
    return X, X + 0.1 * np.random.default_rng(seed).normal(size=X.shape), y, y


def mackey_glass(seed):
    X, T = mg.datasets.mackey_glass()
    return train_test_split(X, T.ravel(), train_size=500, shuffle=False)


CLASSIFICATION = {
    "iris": partial(shipped, datasets.load_iris),
    "wine": partial(shipped, datasets.load_wine),
    "breast cancer": partial(shipped, datasets.load_breast_cancer),
    "digits": partial(shipped, datasets.load_digits),
    "twonorm, 400": partial(generated, twonorm, 400, 1),
    "ringnorm, 400": partial(generated, ringnorm, 400, 1),
    "two spirals, tested with jitter": spirals,
}
REGRESSION = {
    "diabetes": partial(shipped, datasets.load_diabetes),
    "Friedman 1, 500, noise 1": partial(generated, datasets.make_friedman1, 500, 1),
    "Friedman 1, 5,000, noise 1": partial(generated, datasets.make_friedman1, 5000, 1),
    "Friedman 2, 200, noise 125": partial(generated, datasets.make_friedman2, 200, 125),
    "Friedman 3, 200, noise 0.1": partial(generated, datasets.make_friedman3, 200, 0.1),
    "sine, 100, no noise": partial(generated, sine, 100, 0),
    "Mackey-Glass, 500": mackey_glass,
}


def measure(model, split, classes):
    """Return the test error (percent wrong, or RMSE) and the seconds that `fit` took."""
    X, X_test, y, y_test = split
    started = time.perf_counter()
    try:
        model.fit(X, y)
    except np.linalg.LinAlgError:
        return np.nan, np.nan
    seconds, guesses = time.perf_counter() - started, model.predict(X_test)
    error = 100 * np.mean(guesses != y_test) if classes else np.mean((guesses - y_test) ** 2) ** 0.5
    return error, seconds


def cell(runs):
    errors, seconds = np.transpose(runs)
    if np.isnan(errors).any():
        return f"singular in {np.isnan(errors).sum()} of {len(errors)}"
    return f"{errors.mean():.3g} ± {errors.std():.2g} ({seconds.mean():.2g} s)"


def table(title, problems, classes, seeds):
    names = list(contenders(classes, 0))
    print(f"\n| {title} | {' | '.join(names)} |\n{'|---' * (len(names) + 1)}|")
    for problem, make in problems.items():
        runs = [
            [measure(model, make(seed), classes) for model in contenders(classes, seed).values()]
            for seed in seeds
        ]
        print(f"| {problem} | {' | '.join(map(cell, zip(*runs)))} |", flush=True)


RACERS = {
    "minigrad MLP": (ours.MLPClassifier, 1),
    "scikit-learn MLP, raw pixels": (neural_network.MLPClassifier, 1),
    "scikit-learn MLP, pixels / 16": (neural_network.MLPClassifier, 16),
}


def race(name, seed):
    """Train once on digits. This runs in a new process, so that nothing is compiled or cached."""
    kind, divisor = RACERS[name]
    X, X_test, y, y_test = shipped(datasets.load_digits, seed)
    return measure(kind(random_state=seed), (X / divisor, X_test / divisor, y, y_test), True)


def digits_table(seeds):
    print("\n| digits, first `fit` of a process | accuracy, % | seconds | times minigrad's |")
    print("|---|---|---|---|")
    results = {}
    for name in RACERS:
        commands = ([sys.executable, __file__, "--race", name, str(seed)] for seed in seeds)
        runs = [json.loads(subprocess.check_output(command)) for command in commands]
        error, seconds = results[name] = np.mean(runs, axis=0)
        ratio = seconds / results["minigrad MLP"][1]
        print(f"| {name} | {100 - error:.1f} | {seconds:.2g} | {ratio:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one seed, one problem of each kind")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--race", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # scikit-learn's MLP often ends at its limit of epochs.
    if args.race:
        return print(json.dumps(race(args.race[0], int(args.race[1]))))
    seeds, rows = (range(1), 1) if args.quick else (range(args.seeds), None)
    print(f"Mean ± deviation over {len(seeds)} seeds, and the mean time of `fit`.")
    table("test error, %", dict(list(CLASSIFICATION.items())[:rows]), True, seeds)
    table("test RMSE", dict(list(REGRESSION.items())[:rows]), False, seeds)
    digits_table(seeds)


if __name__ == "__main__":
    main()
