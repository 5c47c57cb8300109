from importlib.util import find_spec

import numpy as np

from tests.ops.sampling import between, integers, positive, real, sample, unit

if find_spec("scipy"):
    from minigrad.scipy import special

    for f in (special.j0, special.j1, special.i0, special.i1, special.i0e, special.i1e):
        sample(f, real())
    for f in (special.y0, special.y1, special.k0, special.k1, special.k0e, special.k1e):
        sample(f, positive())
    for f in (special.jv, special.yv, special.iv, special.kv):
        sample(lambda x, f=f: f(1.3, x), positive())
    for f in (special.jve, special.yve, special.ive):
        sample(f, integers(-2, 4), positive(), complex=False)
    for f in (special.kve, special.yn, special.kn):
        sample(f, integers(-2, 4), positive())
    for f in (special.beta, special.poch):
        sample(f, positive(), positive())
    sample(special.rgamma, real())
    sample(special.gammasgn, between(-0.9, -0.1))
    sample(special.polygamma, integers(0, 3), positive(), dtypes=[np.float64])
    sample(lambda a: special.multigammaln(a, 3), between(1.5, 4))

    # Small, since each derivative by a shape runs a continued fraction.
    sample(special.gammainc, positive(""), between(0.3, 5, "2"))
    sample(special.gammaincc, positive(""), between(0.3, 5, "2"))
    sample(special.betainc, positive(""), positive(""), unit("2"))
    sample(special.betaincc, positive(""), positive(""), unit("2"))
    sample(special.stdtr, positive(""), between(-4, 4, "3"))

    sample(special.logsumexp, real("*"), shortest=1)
    sample(lambda a, b: special.logsumexp(a, -1, b, True), real("m n"), positive("n"), shortest=1)
    sample(lambda a, b: special.logsumexp(a, b=-b, return_sign=True), real("2"), positive("3 1"))
    sample(special.softmax, real("m n"), shortest=1)
    sample(lambda x: special.log_softmax(x, axis=0), real("m n"), shortest=1)
