from importlib.util import find_spec

import numpy as np

from tests.ops.sampling import between, positive, real, sample, unit

if find_spec("scipy"):
    import scipy.sparse

    from minigrad.scipy import integrate, optimize, sparse
    from minigrad.scipy.sparse.linalg import spsolve

    AT = [0, 2, 1, 0, 2, 0], [0, 2, 1, 2, 0, 0]  # The first place comes twice.
    PLAIN = scipy.sparse.csr_array(np.array([[3, 0, 1], [0, 2, 0], [-1, 0, 4]], np.float32))

    def coo(v):
        return sparse.coo_array((v, AT))

    def csc(v):
        return sparse.csc_matrix((v, [2, 0, 1, 1, 0, 2], [0, 2, 4, 6]))

    sample(lambda x, y: (PLAIN @ x, y @ PLAIN, PLAIN.dot(y.T)), real("3"), real("n 3"))
    sample(lambda v, x: (coo(v) @ x, x.T @ csc(v)), real("6"), real("3 n"))
    sample(lambda v, x: sparse.csr_array((v, AT)) @ x, real("6"), real("3"))
    sample(
        lambda v, c: (PLAIN * c - coo(v).T @ csc(v) * 0.5)[[2, 0]][:, 1:].toarray(),
        real("6"),
        real(""),
    )
    sample(lambda v: (coo(v).sum(0), coo(v).diagonal(), coo(v).tocsr().data), real("6"))
    sample(lambda d, e: sparse.diags_array([d, e], offsets=[0, -1]).toarray(), real("3"), real(""))
    sample(lambda v, b: spsolve(coo(v) + 2 * PLAIN, b), unit("6"), real("3"))
    sample(lambda b: spsolve(PLAIN, b), real("3 2"))

    def decay(y0, k):
        return integrate.odeint(
            lambda y, t, k: -k * y * y, y0, [0, 0.05], (k,), rtol=1e-11, atol=1e-11
        )

    def forced(k, end):
        options = {"method": "DOP853", "rtol": 1e-11, "atol": 1e-11}
        return integrate.solve_ivp(lambda t, y: t - k * y, (0, end), [1.0], **options).y[:, -1]

    sample(decay, unit("1"), unit(""), dtypes=[np.float64])
    sample(forced, unit(""), between(0.02, 0.05, ""), dtypes=[np.float64])
    sample(lambda c: optimize.brentq(lambda x: x**3 + x - c, -2, 2), real(""), dtypes=[np.float64])
    sample(
        lambda c: optimize.root(lambda x, c: x**3 + x - c, [1, 1], (c,), tol=1e-11).x,
        positive("2"),
        complex=False,
        dtypes=[np.float64],
    )
    sample(
        lambda c: optimize.fixed_point(lambda x: c + np.cos(x) / 3, c, xtol=1e-13),
        unit("2"),
        dtypes=[np.float64],
    )
