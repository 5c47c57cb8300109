"""Reductions, running totals, statistics, sorting and questions about values."""

import numpy as np

from tests.ops.sampling import booleans, integers, positive, real, sample, unit


def gaps(x):
    """Put NaN in the first column."""
    return x + np.where(np.arange(x.shape[-1]) == 0, np.nan, 0).astype(x.dtype)


for f in (np.sum, np.prod, np.any, np.all, np.count_nonzero, np.cumsum, np.cumprod):
    sample(f, real())
    sample(lambda x, f=f: f(x, -2), real("... m n"))
for f in (np.mean, np.max, np.min, np.ptp, np.var, np.std, np.median, np.average):
    sample(f, real(), shortest=1)
    sample(lambda x, f=f: f(x, (-1, 0), keepdims=True), real("k m n"), shortest=1)
for f in (
    np.nansum,
    np.nanprod,
    np.nanmean,
    np.nanmax,
    np.nanmin,
    np.nanvar,
    np.nanstd,
    np.nanmedian,
    np.nancumsum,
    np.nancumprod,
    np.nanargmax,
    np.nanargmin,
):
    sample(lambda x, f=f: f(gaps(x), axis=1), real("m n"), shortest=3)
for f in (np.sum, np.prod, np.max, np.min):
    sample(lambda x, w, f=f: f(x, 0, initial=0.5, where=w), real("m n"), booleans("n"))
for f in (np.mean, np.var, np.std):
    sample(lambda x, f=f: f(x, 1, None, None, where=[True, False, True, True]), real("m 4"))
for f in (np.cumulative_sum, np.cumulative_prod):
    sample(lambda x, f=f: f(x, axis=-1, include_initial=True), real("m n"))
for f in (np.argmax, np.argmin):
    sample(lambda x, f=f: (f(x), f(x, 0), f(x, -1, keepdims=True)), real("m n"), shortest=1)
sample(lambda x: (x.sum(0, None, None, True), x.var(0, None, None, 1)), real("m n"), shortest=2)
sample(lambda x: (np.prod(x * [1, 0, 1, 1, 1], 1), np.cumprod(x - x[:, 1:2], 1)), real("m 5"))
sample(  # Of real numbers about a complex mean, NumPy squares with no conjugate.
    lambda x, m: np.std(x + 0 * m, 1, mean=m, correction=1), real("m n"), real("m 1"), shortest=2
)
sample(lambda x, w: np.average(x, (2, 0), w, True), real("k m n"), positive("n k"), shortest=1)
sample(np.cov, real("m n"), real("n"), shortest=2)
sample(
    lambda x, w: np.cov(x, rowvar=False, fweights=[1, 2, 3], aweights=w),
    real("3 n"),
    positive("3"),
    shortest=1,
)
sample(np.corrcoef, real("m n"), shortest=3)
for method in (
    *("linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf"),
    *("closest_observation", "interpolated_inverted_cdf", "hazen", "weibull", "median_unbiased"),
    "normal_unbiased",
):
    sample(
        lambda x, q, m=method: np.quantile(x, q, 1, method=m), real("m n"), unit("k"), shortest=1
    )
sample(lambda x: np.percentile(x, [[0, 30, 100]], keepdims=True), real(), shortest=1)
sample(
    lambda x, w: np.quantile(x, [0.3, 0.8], 0, weights=w, method="inverted_cdf"),
    real("m n"),
    positive("m"),
    shortest=1,
)
sample(lambda x, q: np.nanquantile(gaps(x), q, -1), real("m n"), unit(""), shortest=2)
sample(lambda x: np.nanpercentile(gaps(x), 30), real("m n"), shortest=2)

sample(lambda x: (np.sort(x), np.sort(x, 0), np.sort(x, None), x.argsort(0)), real("m n"))
sample(lambda x: (np.partition(x, 2), np.partition(x, [0, -1], 0), x.argpartition(1)), real("2 6"))
sample(lambda x: np.unique(x, return_counts=True), real(), vmap=False)
sample(lambda x: x[np.argmax(x)] * x[np.argsort(x)], real("n"), shortest=1)
sample(lambda a, v: np.searchsorted(a, v, "right", np.argsort(a)), real("n"), real())
sample(lambda x: np.digitize(x, [-1, 0, 1]), real())
sample(np.sort_complex, real("m n"))
sample(np.lexsort, real("2 n"))
sample(np.isin, integers(0, 5), integers(0, 5))
for f in (np.isclose, np.allclose, np.array_equal, np.array_equiv):
    sample(f, real(), real())
for f in (
    np.isposinf,
    np.isneginf,
    np.ndim,
    np.size,
    np.iscomplex,
    np.isreal,
    np.iscomplexobj,
    np.isrealobj,
):
    sample(f, real())
for f in (np.nonzero, np.flatnonzero, np.argwhere, np.where):
    sample(f, real("m n"), vmap=False)
for f in (np.shape, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    sample(f, real("n n"))
for f in (np.shares_memory, np.may_share_memory):
    sample(lambda x, f=f: (f(x, x.T), f(x, x + 1)), real("m n"))
sample(lambda x: x.astype(np.result_type(x, np.common_type(x))) * np.can_cast(x, float), real())
sample(lambda x: (len(np.array2string(x)), len(np.array_str(x))), real(), vmap=False)
