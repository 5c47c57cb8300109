"""NumPy, with the spellings that it cannot hand to a tensor: `import minigrad.numpy as np`.

It has every name of NumPy's, and on plain arrays outside a transform gives NumPy's result.

>>> import minigrad.numpy as np
>>> def f(x):
...     y = np.zeros(2)
...     y[0] = np.sum([x, x * x])
...     return np.r_[y, x] @ np.array([1.0, x, 1.0])
>>> mg.grad(f)(3.0)
np.float64(8.0)
"""

import numpy as _numpy

from minigrad.mirroring import names_of as _names_of
from minigrad.mirroring import share_submodules as _share_submodules
from minigrad.numpy import _creation, _joining, _lists, fft, linalg  # noqa: F401

__all__ = _numpy.__all__
__getattr__, __dir__ = _names_of(_numpy)
globals().update(_lists.mirrored(_numpy))
globals().update(_creation.FUNCTIONS, r_=_joining.r_, c_=_joining.c_)
# This is NumPy's own module. A mirror could hide a draw from `jit`, which trusts our modules.
random = _numpy.random
_share_submodules()
