"""Sample inputs for the functions that NumPy lacks."""

import minigrad as mg
from tests.ops.sampling import real, sample

sample(mg.sigmoid, real())
sample(lambda x: mg.sigmoid(x, beta=2.5), real())
sample(mg.relu, real())
sample(lambda x: mg.leaky_relu(x, 0.2), real())
sample(mg.gelu, real())
sample(mg.softplus, real())
sample(mg.radbas, real())
sample(mg.signum, real())
sample(mg.heaviside, real())
sample(mg.softmax, real("* n"), shortest=1)
sample(lambda x: mg.softmax(x, axis=0), real("m n"), shortest=1)
sample(mg.log_softmax, real("* n"), shortest=1)
sample(mg.logsumexp, real("*"), shortest=1)
sample(lambda x: mg.logsumexp(x, axis=0, keepdims=True), real("m n"), shortest=1)
