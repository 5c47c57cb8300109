from functools import partial
from importlib.util import find_spec

import numpy as np

from tests.ops.sampling import between, integers, positive, real, sample, unit

# On float32, SciPy rounds some steps and then gives float64. On complex numbers it means nothing.
DOUBLE = {"dtypes": [np.float64], "complex": False}
TAILS = ("cdf", "logcdf", "sf", "logsf")


def methods(distribution, *names):
    def call(x, *parameters):
        return [getattr(distribution, name)(x, *parameters) for name in names]

    call.__name__ = f"{distribution.name}.{'+'.join(names)}"
    return call


def covariance(size):
    return real(f"{size} {size}").map(lambda a: a @ a.T + np.eye(size))


if find_spec("scipy"):
    from minigrad.scipy import stats

    loc, scale, shape = between(-0.2, 0.0, ""), between(1.3, 2, ""), positive("")
    for each in (stats.norm, stats.cauchy, stats.laplace, stats.logistic):
        sample(methods(each, "logpdf", "pdf", *TAILS), real("3"), loc, scale, **DOUBLE)
    for each in (stats.expon, stats.uniform):
        sample(methods(each, "logpdf", "pdf", *TAILS), unit("2"), loc, scale, **DOUBLE)
    sample(methods(stats.lognorm, "logpdf", *TAILS), positive("2"), shape, loc, scale, **DOUBLE)
    for each in (stats.t, stats.gamma, stats.chi2):
        sample(methods(each, "logpdf"), positive(), positive(), loc, scale, **DOUBLE)
    sample(methods(stats.beta, "logpdf"), unit(), positive(), positive(), loc, scale, **DOUBLE)
    sample(methods(stats.t, "logsf"), between(-4, 4, "2"), shape, **DOUBLE)
    sample(methods(stats.gamma, "logcdf", "logsf"), positive(""), shape, **DOUBLE)
    sample(methods(stats.beta, "logcdf", "logsf"), unit(""), shape, shape, **DOUBLE)
    sample(lambda m, s: stats.norm(m, scale=s).entropy(), real(), positive(), shortest=1, **DOUBLE)

    masses, counts = ("logpmf", "pmf", *TAILS), integers(0, 4, "3")
    sample(methods(stats.poisson, *masses), counts, positive("3"), **DOUBLE)
    sample(methods(stats.bernoulli, *masses), integers(0, 2, "3"), unit("3"), **DOUBLE)
    sample(methods(stats.binom, *masses), counts, integers(3, 6, "3"), unit(""), **DOUBLE)
    sample(methods(stats.nbinom, "logpmf", "pmf"), counts, positive("3"), unit(""), **DOUBLE)

    normal = stats.multivariate_normal
    sample(normal.logpdf, real("m 2"), real("2"), covariance(2), shortest=1, **DOUBLE)
    sample(partial(normal.pdf, allow_singular=True), real("2"), real("2"), covariance(2), **DOUBLE)
    sample(lambda cov: normal(cov=cov).entropy(), covariance(2), **DOUBLE)
    sample(stats.dirichlet.logpdf, between(0.1, 0.4, "2 m"), positive("3"), shortest=1, **DOUBLE)
