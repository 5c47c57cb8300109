"""Checking gradients against finite differences."""

from typing import Any

import numpy as np

from minigrad.engine import vjp


def gradcheck(f: Any, *args: Any) -> bool:
    """Compare autograd with central differences along a random direction."""
    rng = np.random.default_rng(0)
    args = tuple(np.array(x, float) for x in args)
    value, pullback = vjp(f, *args)
    g = rng.normal(size=np.shape(value))
    for i, found in enumerate(pullback(g)):
        v = rng.normal(size=found.shape)
        claim, slopes = np.sum(found * v), []
        for h in (1e-5, 1e-7, 1e-3):
            up, down = (f(*args[:i], args[i] + t * v, *args[i + 1 :]) for t in (h, -h))
            slopes.append(np.sum(g * (up - down)) / (2 * h))
            if abs(slopes[-1] - claim) <= 1e-6 * (1 + abs(claim)):
                break
        else:
            raise AssertionError(f"argument {i}: autograd {claim}, finite differences {slopes}")
    return True
