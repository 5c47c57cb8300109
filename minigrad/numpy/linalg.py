"""`numpy.linalg`, for lists that hold tensors too."""

import numpy.linalg as _original

from minigrad.mirroring import names_of as _names_of
from minigrad.numpy._lists import mirrored as _mirrored

__all__ = _original.__all__
__getattr__, __dir__ = _names_of(_original)
globals().update(_mirrored(_original))
