"""Training: the optimizers, `fit` and its `History`."""

from minigrad.train.fitting import fit
from minigrad.train.history import History
from minigrad.train.optimizers import SGD, Adam, Optimizer, RMSprop, Rprop

__all__ = ["SGD", "Adam", "History", "Optimizer", "RMSprop", "Rprop", "fit"]
