"""The multivariate normal and the Dirichlet distribution. Invalid parameters raise, as in SciPy."""

from __future__ import annotations

import numpy as np
from numpy.linalg import LinAlgError
from scipy import special, stats

from minigrad.autodiff import Array, Seed, UntrackableError, as_array, require, value_of
from minigrad.ops.elementwise.scipy.basic import xlogy
from minigrad.ops.registry import define
from minigrad.scipy.stats.continuous import LOG_TWO_PI
from minigrad.scipy.stats.univariate import as_double

# SciPy takes an eigenvalue for 0 below this fraction of the largest one.
_NEGLIGIBLE = 1e6 * np.finfo(np.float64).eps


def _regular_gradient(g: Array, out: Array, cov: Array, singular: Array) -> Array:
    require(
        ~singular,
        "The multivariate normal has no derivative by a singular cov. Add a small multiple of "
        "np.eye(n) to it, or pass its .detach().",
        UntrackableError,
    )
    return g


_if_regular = define("if_regular", lambda cov, singular: cov, _regular_gradient, None)


def _as_matrix(cov: Array, size: int) -> Array:
    """Read `cov` as SciPy does: a variance, a diagonal, or a lower triangle."""
    if cov.ndim == 0 or (cov.ndim == 1 and len(cov) == size):
        return cov * np.eye(size)
    if size == cov.size == 1:
        return cov.reshape(1, 1)
    if cov.shape != (size, size):
        raise ValueError(
            f"cov has shape {cov.shape}, but the mean has {size} entries. Give one variance, "
            f"{size} variances, or a matrix of shape {(size, size)}."
        )
    return np.where(np.tri(size, dtype=bool), cov, cov.T)


def _require_definite(cov: Array) -> None:
    # Σλ² / Σλ is at most the largest eigenvalue, and unlike that it has a native form.
    margin = _NEGLIGIBLE * abs((cov * (cov / np.trace(cov))).sum())
    try:
        require(np.linalg.cholesky(cov - margin * np.eye(len(cov)))[-1, -1] > 0, "", LinAlgError)
    except LinAlgError:
        raise LinAlgError(
            "cov is not positive definite. If it is singular, add a small multiple of np.eye(n) "
            "to it, or pass allow_singular=True."
        ) from None


class MultivariateNormal:
    """The arguments from `seed` on bear only on methods that SciPy computes."""

    def __init__(
        self,
        mean: Array = None,
        cov: Array = 1,
        allow_singular: bool = False,
        seed: Seed = None,
        maxpts: int | None = None,
        abseps: float = 1e-5,
        releps: float = 1e-5,
    ) -> None:
        if stats.Covariance in type(cov).__mro__:
            allow_singular, cov = cov.rank < cov.shape[-1], cov.covariance
            mean = np.broadcast_to(0 if mean is None else as_double(mean), cov.shape[-1:])
        cov = as_double(1 if cov is None else cov)
        mean = np.zeros(len(cov) if cov.ndim > 1 else 1) if mean is None else as_double(mean)
        if mean.ndim != 1 and mean.size != 1:
            raise ValueError(f"mean has shape {mean.shape}, but must be one vector. Use mg.vmap.")
        self.mean = mean if mean.ndim == 1 else mean.reshape(1)
        self.cov, self.allow_singular = _as_matrix(cov, mean.size), allow_singular
        require(np.isfinite(self.cov), "cov has entries that are infinite or NaN.")

    def _completed(self) -> tuple[Array, Array, Array, Array, Array]:
        """Give `cov` a variance in the directions where it has none.

        Returns:
            That matrix, the logarithm of the product of the added variances, their number,
            their directions as columns, and how far along those a point may lie.
        """
        values, vectors = np.linalg.eigh(value_of(self.cov))
        largest = abs(values).max()
        least = _NEGLIGIBLE * largest
        require(values >= -least, "cov has a negative eigenvalue, so it is no covariance matrix.")
        missing, variance = values <= least, largest + (largest == 0)
        null, count = vectors * missing, missing.sum()
        cov = _if_regular(self.cov, count > 0) + variance * (null @ null.T)
        return cov, count * np.log(variance), count, null, 1000 * least

    def logpdf(self, x: Array) -> Array:
        x, size = as_double(x), len(self.mean)
        offsets = (x[:, None] if x.ndim == size == 1 else x) - self.mean
        if offsets.shape[-1] != size:
            raise ValueError(f"x has shape {x.shape}, but a point has {size} entries, in a row.")
        shape = [n for n in offsets.shape[:-1] if n != 1]
        rows = offsets if offsets.ndim == 2 else offsets.reshape(-1, size)
        rest: Array  # All of −2 logpdf but the distance and the determinant.
        if self.allow_singular:
            cov, added, count, null, reach = self._completed()
            off = (count > 0) & (np.square(value_of(rows) @ null).sum(1) >= reach * reach)
            rest = np.where(off, np.inf, (size - count) * LOG_TWO_PI - added)
            rows = np.where(off[:, None], 0, rows)
        else:
            _require_definite(value_of(self.cov))
            cov, rest = self.cov, size * LOG_TWO_PI
        solved = rows @ np.linalg.inv(cov) if len(rows) > size else np.linalg.solve(cov, rows.T).T
        result = -0.5 * ((rows * solved) @ np.ones(size) + (np.linalg.slogdet(cov)[1] + rest))
        return result if len(shape) == 1 else result.reshape(shape)

    def pdf(self, x: Array) -> Array:
        return np.exp(self.logpdf(x))

    def entropy(self) -> Array:
        cov, added, count, *_ = self._completed()
        rank = len(self.mean) - count
        return 0.5 * (np.linalg.slogdet(cov)[1] + (rank * (LOG_TWO_PI + 1) - added))


class Dirichlet:
    """The components of a point lie along the first axis, and the last one may be left out."""

    def __init__(self, alpha: Array, seed: Seed = None) -> None:
        self.alpha = as_double(alpha)
        if self.alpha.ndim != 1:
            raise ValueError(f"alpha has shape {self.alpha.shape}, but must be one vector.")
        require(~(self.alpha <= 0), "Every entry of a Dirichlet's alpha must be above 0.")

    def logpdf(self, x: Array) -> Array:
        x = as_array(x)
        # SciPy sums in the precision of x, where rounding errors above its 1e-9 can vanish.
        slack = max(1e-9, len(self.alpha) * float(np.finfo(np.result_type(x.dtype, 1.0)).eps))
        x, alpha = as_double(x), self.alpha
        if not x.ndim or len(alpha) - len(x) not in (0, 1):
            raise ValueError(
                f"x has shape {x.shape}, but alpha has {len(alpha)} entries. The first axis of x "
                "must have as many, or one fewer."
            )
        if len(x) < len(alpha):
            x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
        powers, point = (alpha - 1).reshape((-1,) + (1,) * (x.ndim - 1)), value_of(x)
        require(~((point < 0) | (point > 1)), "Every entry of x must lie from 0 to 1.")
        require((point != 0) | (powers >= 0), "An entry of x is 0 where its alpha is below 1.")
        require(~(abs(point.sum(0) - 1) > slack), "x must sum to 1 along its first axis.")
        normalizer = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
        return np.squeeze(xlogy(powers, x).sum(0) + normalizer)

    def pdf(self, x: Array) -> Array:
        return np.exp(self.logpdf(x))
