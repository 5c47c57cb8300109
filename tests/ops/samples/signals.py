"""Samples of calculus on samples, convolution and polynomials."""

import numpy as np

from tests.ops.sampling import between, integers, positive, real, sample


def increasing(shape):
    return positive(shape).map(np.cumsum)


def knots(x):
    """Four knots that keep their distance from the points in `off_knots`."""
    return np.arange(4) + x / 20


def off_knots(x):
    return np.floor(x) + 0.3 + x % 1 / 3


sample(np.diff, real("m n"))
sample(lambda a, b: np.diff(a, 2, 0, prepend=b, append=a[:1]), real("m n"), real(""))
sample(np.ediff1d, real("m n"), real("k"), real(""))
sample(np.gradient, real("m n"), shortest=2)
sample(lambda f, h: np.gradient(f, h, axis=-1, edge_order=2), real("m 4"), positive(""))
sample(lambda f, x: np.gradient(f, x, axis=0), real("n m"), increasing("n"), shortest=2)
sample(lambda f, x: np.gradient(f, 2.0, x, edge_order=2), real("3 4"), increasing("4"))
sample(np.trapezoid, real("m n"), real("n"))
sample(lambda y, x: np.trapezoid(y, x, axis=0), real("m n"), real("m n"))
sample(lambda y, dx: np.trapezoid(y, dx=dx), real("m n"), real(""))
sample(np.unwrap, between(-9, 9, "m n"))
sample(lambda p, t: np.unwrap(p, 3.0, 0, period=t), between(-9, 9, "m n"), positive(""))

points = between(-1, 4, "m n").map(off_knots)
sample(np.interp, points, real("4").map(knots), real("4"))
sample(np.interp, points, real("4").map(knots), real("4"), real(""), real(""))
sample(lambda *a: np.interp(*a, period=5.0), points, real("4").map(knots), real("4"))

for mode in ("full", "same", "valid"):
    sample(np.convolve, real("m"), real("n"), mode, shortest=1)
    sample(np.correlate, real("m"), real("n"), mode, shortest=1)
sample(lambda bins, w: np.bincount(bins, w, minlength=4), integers(0, 4, "n"), real("n"))

sample(np.polyval, real("k"), real("m n"), shortest=1)
sample(np.polyadd, real("m"), real("n"))
sample(np.polysub, real("m"), real("n"))
sample(np.polymul, positive("m"), positive("n"), shortest=1)
sample(np.polyder, real("n"), 2)
sample(np.polyint, real("n"), 2, real("2"))
sample(np.vander, real("n"))
sample(np.vander, real("n"), 4, True)
sample(np.polyfit, real("6"), real("6 k"), 2, shortest=1)
sample(lambda x, y, w: np.polyfit(x, y, 1, w=w, cov=True), real("5"), real("5"), positive("5"))
