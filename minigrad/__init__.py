"""minigrad: a small autograd library on NumPy.

>>> mg.grad(np.tanh)(0.0)
np.float64(1.0)
"""

from minigrad.engine import (
    Tensor,
    detect_anomaly,
    grad,
    gradients,
    hessian,
    jacobian,
    jvp,
    no_grad,
    primitive,
    value_and_grad,
    vjp,
    vmap,
)
from minigrad.ops.neural import (
    gelu,
    heaviside,
    leaky_relu,
    log_softmax,
    logsumexp,
    radbas,
    relu,
    sigmoid,
    signum,
    softmax,
    softplus,
)

_HOMES = {
    "ops.distance": "squared_distance",
    "nn": "Module Linear Sequential Dropout MLP activation sse mse mae huber cross_entropy "
    "binary_cross_entropy",
    "nn.rbf": "RBF",
    "train": "SGD Adam RMSprop Rprop fit History",
    "compiler": "jit",
    "check": "gradcheck check_delta_rule Report GradientError",
    "view": "draw explain",
    "storage": "save load",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name in ("textbook", "datasets"):
        return import_module(f"minigrad.{name}")
    if name == "plot":
        return import_module("minigrad.view.plot")
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"minigrad.{home}"), name)
    raise AttributeError(f"module 'minigrad' has no attribute {name!r}")
