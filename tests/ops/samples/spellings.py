"""The spellings that only `minigrad.numpy` hands to a tensor."""

import minigrad as mg
import minigrad.numpy as np
from tests.ops.sampling import real, sample


class Filled(mg.Module):
    def forward(self, x):
        buffer, identity = np.zeros((2, 3), x.dtype), np.eye(3, dtype=x.dtype)
        buffer[0] = x * x
        identity[0, 1] = x[2]
        buffer += x
        np.add.at(buffer, (1, [0, 0]), [x[0], x[1]])
        return buffer @ identity


sample(lambda x: Filled()(x), real("3"))
sample(lambda x: np.array([[x[0], x[1] ** 2], (x[2], x[0])], ndmin=3), real("3"))
sample(lambda x: (np.asarray([x, x * x]), np.asfortranarray([x, x])), real("2"))
sample(lambda x: (np.sum([x, x * x]), np.mean([x, x], 0), np.exp([x[0], x[1]])), real("2"))
sample(lambda x, v: (np.dot([x[0], x[1]], v), np.linalg.norm([x[0], v[1]])), real("2"), real("2"))
sample(lambda x: (np.concatenate([[x[0]], x]), np.multiply.reduce([x, x])), real("2"))
sample(lambda x: (np.full((2, 2), x), np.full_like(np.ones(2, x.dtype), x[0])), real("2"))
sample(lambda x: (np.r_[x, 1.0, x[0], [x[1]]], np.c_[x, x * x], np.r_["0,2", x, x]), real("2"))
sample(lambda x: np.linspace([x[0], x[1]], x[2], 4), real("3"))
