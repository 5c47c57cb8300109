"""`numpy.random` itself. A copy would hide its draws from `jit`, which trusts our modules."""

import sys

import numpy.random

sys.modules[__name__] = numpy.random
