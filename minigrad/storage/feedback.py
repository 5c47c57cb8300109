"""Describing a feedback network in its file, so that it can be built again."""

from __future__ import annotations

import numpy as np

from minigrad.nn import Module
from minigrad.nn.feedback import ART, SOM, Competitive, Hopfield

CLASSES = (Competitive, SOM, Hopfield, ART)
NAMED = {kind.__name__: kind for kind in CLASSES}
Plan = dict[str, str | bool]


def describe(model: Module) -> Plan:
    """Return what is needed beside the weights. The other settings are restored as attributes."""
    name = next(name for name, kind in NAMED.items() if isinstance(model, kind))
    return {"type": name, "fuzzy": model.fuzzy} if isinstance(model, ART) else {"type": name}


def build(plan: Plan, weights: np.ndarray) -> Module:
    """Make a network like the saved one."""
    if plan["type"] == "ART":
        return ART(weights, fuzzy=bool(plan["fuzzy"]))
    return NAMED[str(plan["type"])](weights)
