"""`scipy.stats`, with densities and distribution functions that take tensors.

>>> from minigrad.scipy import stats
>>> mg.grad(lambda mean: stats.norm(mean, 2).logpdf([1, 3]).sum())(0.0)
np.float64(1.0)
"""

import sys

from scipy import stats as _original

from minigrad.scipy.refusals import names_of
from minigrad.scipy.stats import continuous, discrete, multivariate
from minigrad.scipy.stats.proxies import Distribution

__getattr__, __dir__ = names_of(_original)


def _mirror(name: str, formulas: type) -> Distribution:
    distribution = Distribution(name, formulas)
    # Programs for HIPS autograd import these as modules: `import ….stats.norm as norm`.
    sys.modules[f"{__name__}.{name}"] = distribution  # type: ignore[assignment]
    return distribution


beta = _mirror("beta", continuous.Beta)
cauchy = _mirror("cauchy", continuous.Cauchy)
chi2 = _mirror("chi2", continuous.ChiSquared)
expon = _mirror("expon", continuous.Exponential)
gamma = _mirror("gamma", continuous.Gamma)
laplace = _mirror("laplace", continuous.Laplace)
logistic = _mirror("logistic", continuous.Logistic)
lognorm = _mirror("lognorm", continuous.LogNormal)
norm = _mirror("norm", continuous.Normal)
t = _mirror("t", continuous.Student)
uniform = _mirror("uniform", continuous.Uniform)

bernoulli = _mirror("bernoulli", discrete.Bernoulli)
binom = _mirror("binom", discrete.Binomial)
nbinom = _mirror("nbinom", discrete.NegativeBinomial)
poisson = _mirror("poisson", discrete.Poisson)

dirichlet = _mirror("dirichlet", multivariate.Dirichlet)
multivariate_normal = _mirror("multivariate_normal", multivariate.MultivariateNormal)
